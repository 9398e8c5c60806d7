import pytest
from support import cli

from servemark.core.errors import InputError
from servemark.experiment.options import Options
from servemark.experiment.plan import make_plan
from servemark.experiment.reader import BUILT_IN

TONIC = '[[deployment]]\nstack = "tonic"\n'


def plan_of(tmp_path, text, **options):
    (tmp_path / "e.toml").write_text(text)
    return make_plan(str(tmp_path / "e.toml"), Options(**options))


def test_the_default_experiment_is_the_2019_one_and_quick_keeps_its_grid():
    full, quick = (make_plan(None, Options(quick=quick)) for quick in (False, True))

    def grid(plan):
        return [(s.deployment.name, s.batch, s.load.concurrency) for s in plan.experiment.setups]

    assert grid(full) == grid(quick)
    assert {level for *_, level in grid(full)} == {64, 128, 256, 512, 1024}
    assert {setup.load.duration_s for setup in full.experiment.setups} == {30}
    assert full.experiment.repeat == quick.experiment.repeat == 3
    assert quick.expected_s < 180


@pytest.mark.parametrize("name", sorted(BUILT_IN))
@pytest.mark.parametrize("quick", [False, True])
def test_every_built_in_experiment_expands(name, quick):
    assert make_plan(name, Options(quick=quick)).expected_s > 0


def test_init_writes_a_valid_file_and_a_dry_run_lists_it_without_running(tmp_path):
    cli.run("init", cwd=tmp_path)
    shown = cli.run("run", "experiment.toml", "--dry-run", cwd=tmp_path).stdout
    assert "linfa + tonic" in shown
    assert "18 trials" in shown
    assert "Expected duration" in shown
    assert "exists already" in cli.run("init", cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["experiment.toml"]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("\nrepeet = 2", "line 2: repeet: unknown key 'repeet'. Did you mean 'repeat'?"),
        ("[Load]", "line 1: Load: unknown key 'Load'. Did you mean 'load'?"),
        (
            "[load]\n# duraton\nduraton = 1",
            "line 3: load.duraton: unknown key 'duraton'. Did you mean 'duration'?",
        ),
        (
            TONIC + TONIC.replace("tonic", "grpc"),
            "line 4: deployment[2].stack: unknown stack 'grpc'. Did you mean 'grpcio'?",
        ),
        (
            TONIC + 'runtime = "linf"',
            "line 3: deployment[1].runtime: unknown tonic runtime 'linf'. Did you mean 'linfa'?",
        ),
        ('[quick]\nload.durtion = "1s"', "line 2: quick.load.durtion"),
        ('[training]\nimplementation = ["sklern"]', "Did you mean 'sklearn'?"),
        (
            "[load]\nconcurrency = [4, 0]",
            "line 2: load.concurrency[2]: should be greater than or equal to 1, not 0",
        ),
        ('[load]\nduration = "long"', "Write it like 250ms"),
        ("repeat = true", "should be a valid integer"),
        ('[deployment]\nstack = "tonic"', "in double brackets"),
        ('[[deployment]]\nstack = "command"', 'goes with stack = "command"'),
        (TONIC + TONIC + "threads = 2", "Give each its own `name`"),
        ("repeat = ", "not valid TOML"),
        ("", "nothing to measure"),
        ("x = " + "[" * 5000 + "]" * 5000, "nests deeper"),
        (
            f"[load]\nconcurrency = {list(range(1, 5000))}\nbatch = {list(range(1, 5000))}\n"
            + TONIC,
            "limit of 10,000 trials",
        ),
        ("#" * 2_000_000, "limit of 1 MiB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_gets_its_place_and_the_nearest_choice(text, says, tmp_path):
    with pytest.raises(InputError) as error:
        plan_of(tmp_path, text)
    assert says in str(error.value)


def test_an_unknown_experiment_or_option_value():
    with pytest.raises(InputError, match="Did you mean 'kmeans'"):
        make_plan("kmean", Options())
    with pytest.raises(InputError, match="Did you mean 'tonic'"):
        make_plan("kmeans", Options(stack=["tonik"]))
    with pytest.raises(InputError, match="--repeat: should be greater"):
        make_plan("kmeans", Options(repeat=0))


def test_a_file_saved_on_windows_gives_the_same_plan(tmp_path):
    text = "[load]\nconcurrency = 8\n" + TONIC
    saved = "\ufeff" + text.replace("\n", "\r\n\r\n")
    assert plan_of(tmp_path, saved).experiment == plan_of(tmp_path, text).experiment


def test_lists_are_axes_and_what_the_machine_cannot_give_is_skipped(tmp_path):
    plan = plan_of(tmp_path, TONIC + "cores = [1, 256]", concurrency=[2, 3])
    assert [
        (s.deployment.name, s.deployment.workers, s.load.concurrency)
        for s in plan.experiment.setups
    ] == [
        (f"linfa + tonic (cores {cores})", cores, level) for cores in (1, 256) for level in (2, 3)
    ]
    assert {setup.deployment.cores for setup in plan.skipped} == {256}
    assert all("needs 256 cores" in reason for reason in plan.skipped.values())


def test_a_name_may_hold_any_text_but_control_characters(tmp_path):
    name = "Caf\u00e9\u00a0run \U0001f468\u200d\U0001f527"
    assert plan_of(tmp_path, f'name = "{name}"\n{TONIC}').experiment.name == name
    for escape in ("\\u001b[2J", "\\n", "\\u2028", "\\u202e"):
        with pytest.raises(InputError, match="one line of printable text"):
            plan_of(tmp_path, f'name = "a{escape}"\n{TONIC}')
