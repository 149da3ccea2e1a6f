from evojax_core.command.app import app

app(prog_name="evojax-core")
