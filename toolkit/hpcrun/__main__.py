import sys

from hpcrun.main import main

main(sys.argv[1:])
