"""GPU and MPI rules: which builds exist, which one a site gets, and whether it can run.

`sifkit lock` (the `choose` modules) and `sifkit check` (the `check` modules) both ask
`verdict.judge`. A rule about what runs where belongs there, or in `drivers`.
"""
