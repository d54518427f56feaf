import subprocess
import sys

import pytest

# Runs the command with `interrupt` called during the import of its option parser.
SCRIPT = """
import signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)

def interrupt_directly():
    signal.raise_signal(signal.SIGINT)

def interrupt_extension_import():
    try:
        interrupt_directly()
    except KeyboardInterrupt:
        raise ImportError("initialization failed")

def interrupt_finalizer():
    type("Finalized", (), {"__del__": lambda _: interrupt_directly()})()
    for _ in range(6000):
        time.sleep(0.01)

def interrupt_running_task():
    from rightofway.cluster.local_pool import Pool
    Pool().submit(lambda *_: time.sleep(600), None)
    interrupt_directly()

interrupt, sys.argv[1] = globals()[sys.argv[1]], "--help"
sys.addaudithook(lambda event, names: event == "import" and names[0] == "cyclopts" and interrupt())
from rightofway.cli import main
main()
"""


@pytest.mark.parametrize("context", ["directly", "extension_import", "finalizer", "running_task"])
def test_ctrl_c_during_start_up_exits_with_no_output(context):
    command = [sys.executable, "-c", SCRIPT, f"interrupt_{context}"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stdout, process.stderr) == (130, "", "")
