from sifkit.cli.main import main

main()
