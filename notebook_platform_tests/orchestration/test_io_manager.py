"""Every output and input of a task passes through the IO manager."""

DEFINITIONS = """
from notebook_platform.definitions import load_definitions
from notebook_platform.orchestration.io_manager import ManagedOutputIOManager as Manager

def noted(method):
    def call(self, context, *value):
        with open("calls", "a") as calls:
            print(method.__name__, context.asset_key.path[-1].lower(), file=calls)
        return method(self, context, *value)
    return call

Manager.handle_output, Manager.load_input = noted(Manager.handle_output), noted(Manager.load_input)
defs = load_definitions(".")
"""


def test_outputs_are_handled_whether_or_not_selected_and_inputs_are_loaded(sandbox, tmp_path):
    sandbox.write("team.py", DEFINITIONS)
    sandbox.notebook(
        "a.ipynb",
        "for folder in location_a, location_b: open(folder + '/x.csv', 'w').write('n\\n7')",
    )
    sandbox.notebook("b.ipynb", "assert open(input_b + '/x.csv').read() == 'n\\n7'")
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: write, notebook: a.ipynb, outputs: [A, B]}
          - {name: read, notebook: b.ipynb, inputs: B, depends_on: write}
        """,
    )
    for selection in ("a", "w/read"):
        launch = ("asset", "materialize", "-f", "team.py", "--select", selection)
        sandbox.call("dagster", *launch, env={"DAGSTER_HOME": str(tmp_path)})
    calls = (sandbox.root / "calls").read_text().splitlines()
    assert calls == ["handle_output a", "handle_output b", "load_input b"]
