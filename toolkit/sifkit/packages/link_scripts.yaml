# The post-link scripts of these conda packages only fill caches inside the environment. sifkit
# does not run the scripts. It runs these commands instead, which it knows to be harmless.
#
# What the commands write is part of an image. So never change an entry, and give a new entry the
# number of a new layout.
#
#   packages  Their scripts do nothing that matters, apart from the commands listed for them.
#   run       A program of the environment, and its arguments. $PREFIX is the environment.
#   plugins   The program loads the libraries in this folder, so their packages are installed too.
#   unless    The command is not needed if this pattern matches a file.
#   layout    The first image layout for which the command runs.
version: 1
commands:
  - packages: [gdk-pixbuf, librsvg]
    run: gdk-pixbuf-query-loaders --update-cache
    plugins: lib/gdk-pixbuf-2.0
    layout: 2

  # GTK's scripts also index the icons. That is left out, since GTK finds them without an index.
  - packages: [gtk3, gtk4]
    run: glib-compile-schemas "$PREFIX/share/glib-2.0/schemas"
    layout: 2
  - packages: [gtk3]
    run: gtk-query-immodules-3.0 --update-cache
    plugins: lib/gtk-3.0
    layout: 2

  - packages: [graphviz]
    run: dot -c
    plugins: lib/graphviz
    unless: lib/graphviz/config*
    layout: 2
