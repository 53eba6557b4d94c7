from cosem_bench.cli.app import main

main()
