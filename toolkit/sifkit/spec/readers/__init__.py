"""One module for each input format. `sifkit.spec.formats` lists them."""
