from pcssl.cli import main

main()
