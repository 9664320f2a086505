# What sifkit may loosen in a conda file that was written for other channels, such as an export
# from `defaults`. Names are shell patterns.
version: 1

# Packages that only select a build, or are part of another package, in the channels `defaults`,
# `pytorch` and `nvidia`. If no channel of the spec has one, it is left out.
channel_specific: [
  _*, anaconda, anaconda_powershell_prompt, anaconda-anon-usage, anaconda-navigator,
  navigator-updater, conda-anaconda-*, numpy-base, cpuonly, pytorch-cuda, pytorch-mutex,
  intel-openmp,
]

# Libraries that are in an export only because other packages link to them. Each channel builds
# its packages against its own versions of these, so the exported version may change.
low_level: [
  # Compilers' run-time libraries, and the system
  lib*, ld_impl_*, "*_linux-64", llvm-openmp, tbb, tbb-devel, ca-certificates, tzdata, python_abi,
  ncurses, readline, tk, sqlite, openssl, krb5, keyutils, cyrus-sasl, openldap, c-ares, expat, icu,
  pcre, pcre2, gettext, gettext-tools, dbus, attr, yaml, yaml-cpp, fmt, reproc, reproc-cpp, zeromq,
  gnutls, nettle, nspr, nss, p11-kit, mysql, mysql-*, unixodbc,
  # Compression
  bzip2, xz, xz-*, zlib, zlib-ng, zstd, lz4-c, lzo, snappy, brotli, brotli-bin, blosc, c-blosc2,
  brunsli, zfp,
  # Numerics
  blas, blas-devel, openblas, mkl, mkl-*, mkl_*, gmp, mpc, mpfr, fftw, ninja-base,
  # Images, sound, video and fonts
  jpeg, giflib, lcms2, lerc, openjpeg, jxrlib, jasper, charls, aom, dav1d, lame, openh264, x264,
  x265, freetype, fontconfig, font-ttf-*, fonts-*, fribidi, graphite2, harfbuzz, cairo, pixman,
  pango, glib, glib-tools, gst-plugins-base, gstreamer, alsa-lib, xorg-*, xcb-*, xkeyboard-config,
  qt, qt-*, qtbase,
  # What Arrow and gRPC link to
  abseil-cpp, grpc-cpp, boost-cpp, aws-c-*, aws-checksums, aws-crt-cpp, aws-sdk-cpp, s2n, re2, orc,
  gflags, glog, utf8proc,
  # CUDA's parts. The GPU packages decide their versions.
  cudatoolkit, cudnn, nccl, cuda-cudart*, cuda-cupti, cuda-libraries*, cuda-nvrtc*, cuda-nvtx,
  cuda-opencl*, cuda-runtime, cuda-version, cuda-cccl*,
]

# conda adds these to most environments. Their numbers rise quickly, and an older release serves.
may_be_older: [pip, setuptools, wheel, certifi, pytz]

# These match a pattern of `low_level`, but people import them.
imported: [
  libarchive-c, libcst, libensemble, libmambapy, libpysal, librosa, libsass, libtmux,
  mysql-connector-python,
]
