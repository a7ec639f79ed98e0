from tensormill.cli import main

main(prog_name="tensormill")
