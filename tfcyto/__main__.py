from tfcyto.cli.main import main

main(prog_name="tfcyto")
