from stream_pca.cli.main import main

main()
