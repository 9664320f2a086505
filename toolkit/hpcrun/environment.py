"""What of the host's environment gets in.

`--cleanenv` would lose the scheduler's, MPI's and the user's variables, so all pass but those that
describe the host's own software.
"""

import os

from hpcrun import host

TYPE_CHECKING = False
if TYPE_CHECKING:
    from hpcrun.launch import Launch

HOST_STATE = """
    PYTHONHOME PYTHONPATH PYTHONSTARTUP PYTHONUSERBASE PYTHONEXECUTABLE PYTHONPLATLIBDIR
    PYTHONPYCACHEPREFIX VIRTUAL_ENV VIRTUAL_ENV_PROMPT CONDA_DEFAULT_ENV CONDA_EXE CONDA_PYTHON_EXE
    CONDA_SHLVL CONDA_PROMPT_MODIFIER CC CXX CPP FC F77 F90 LD AR MPICC MPICXX CUDAHOSTCXX CFLAGS
    CXXFLAGS CPPFLAGS FFLAGS FCFLAGS LDFLAGS CPATH C_INCLUDE_PATH CPLUS_INCLUDE_PATH LIBRARY_PATH
    PKG_CONFIG_PATH CMAKE_PREFIX_PATH LD_PRELOAD LD_AUDIT LD_RUN_PATH CUDA_HOME CUDA_PATH CUDA_ROOT
    ROCM_PATH ROCM_HOME HIP_PATH MKLROOT I_MPI_ROOT OPAL_PREFIX FI_PROVIDER_PATH HDF5_PLUGIN_PATH
    GDAL_DATA PROJ_DATA PROJ_LIB QT_PLUGIN_PATH TCL_LIBRARY JAVA_HOME R_HOME PERL5LIB LOCPATH
    GCONV_PATH LANGUAGE BASH_ENV PS1 PROMPT_COMMAND HPCRUN_RUNTIME HPCRUN_PYTHON
"""
HOST_STATE_PREFIXES = ("CONDA_PREFIX", "CONDA_BACKUP_", "_CONDA_", "_CE_", "BASH_FUNC_")
PORTABLE_LOCALES = ("C", "POSIX", "C.UTF-8", "C.utf8")

CA_BUNDLE = "/etc/ssl/certs/ca-certificates.crt"
CERTIFICATES = """
    SSL_CERT_FILE SSL_CERT_DIR REQUESTS_CA_BUNDLE CURL_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO
    AWS_CA_BUNDLE NODE_EXTRA_CA_CERTS
"""

# These fill a home's file quota, and ranks on several nodes corrupt them there.
NODE_CACHES = {
    "NUMBA_CACHE_DIR": "numba",
    "TRITON_CACHE_DIR": "triton",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "MIOPEN_USER_DB_PATH": "miopen-db",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "CUDA_CACHE_PATH": "cuda",
    "CUPY_CACHE_DIR": "cupy",
    "MPLCONFIGDIR": "matplotlib",
}
# Folders that programs inside must be able to write to, wherever the user has put them.
NAMED_FOLDERS = """
    TMPDIR XDG_CACHE_HOME SIFKIT_CACHE_DIR HF_HOME HF_HUB_CACHE HF_DATASETS_CACHE TORCH_HOME
    WANDB_DIR
"""


def drop_host_state(launch: "Launch") -> None:
    unwanted = set(HOST_STATE.split())
    for name, value in list(launch.environ.items()):
        foreign_locale = (name == "LANG" or name[:3] == "LC_") and value not in PORTABLE_LOCALES
        if foreign_locale or name in unwanted or name.startswith(HOST_STATE_PREFIXES):
            del launch.environ[name]
    launch.default("LANG", "C.UTF-8")
    launch.default("PYTHONNOUSERSITE", "1")


def carry_certificates(launch: "Launch") -> None:
    """Bring in the certificates that the host's variables name, or fall back on the image's."""
    carried: "dict[str, str]" = {}
    for name in CERTIFICATES.split():
        path = launch.environ.get(name)
        if not path:
            continue
        if not os.path.exists(path):
            del launch.environ[name]
            if launch.image.run and name != "SSL_CERT_DIR":
                launch.environ[name] = CA_BUNDLE
        elif not launch.mounts.shows(host.absolute(path)):
            source = os.path.realpath(path)
            launch.environ[name] = carried.setdefault(source, f"/.hpcrun/{name}")
            launch.mounts.add(source, carried[source], "ro")


def expose_named_folders(launch: "Launch") -> None:
    for name in [*NAMED_FOLDERS.split(), *NODE_CACHES]:
        folder = launch.get(name)
        if folder.startswith("/") and not launch.is_bound_by_user(folder):
            try:
                os.makedirs(folder, exist_ok=True)
                launch.mounts.expose(host.absolute(folder))
            except OSError as error:
                host.warn(f"{name} names {folder}, which cannot be made: {error.strerror}")


def expose_own_code(launch: "Launch") -> None:
    """Bind what `--env PYTHONPATH` names, except where it is likely to mean the image's folder."""
    for entry in filter(os.path.exists, launch.forced.get("PYTHONPATH", "").split(":")):
        path = host.absolute(entry)
        if not (path.startswith(("/usr/", "/opt/")) or launch.is_bound_by_user(path)):
            launch.mounts.expose(path)


def use_node_caches(launch: "Launch") -> None:
    """Each image gets its own, or numba would mistake one image's files for another's."""
    settings = os.path.expanduser("~/.config/matplotlib/matplotlibrc")
    if not launch.get("MPLCONFIGDIR") and os.path.exists(settings):
        launch.default("MATPLOTLIBRC", settings)
    try:
        folder = os.path.join(launch.node_folder(), launch.image.fingerprint)
        for name, leaf in NODE_CACHES.items():
            if not launch.get(name):
                os.makedirs(os.path.join(folder, leaf), exist_ok=True)
                launch.default(name, os.path.join(folder, leaf))
    except OSError as error:
        host.warn(f"caches stay where they were, because {error.filename}: {error.strerror}")
