"""`open_engine` on modules, exported programs and .pt2 files."""

from pathlib import Path

import pytest
from torch_models import assert_same, inference, nn, perceptron, torch  # noqa: F401

from tinforge import FileError, InputError, ShapeRange, UnsupportedError, open_engine

Dim = torch.export.Dim


def run(engine, **inputs):
    return {name: torch.from_dlpack(array) for name, array in engine.run(inputs).items()}


class Pair(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)
        self.second.weight = self.first.weight
        self.register_buffer("shift", torch.randn(4), persistent=False)
        self.scale = torch.randn(4)

    def forward(self, a, b, power=1):
        total = self.first(a) * self.scale + self.second(b) ** power + self.shift
        return {"total": total * torch.tensor([1, 2, 3, 4]), "a": a, "nothing": None}


def test_a_module_keeps_the_names_of_its_arguments_and_results():
    model, (example, a, b) = Pair(), torch.randn(3, 2, 4)
    for inputs in [(example, example, 2), {"b": example, "a": example, "power": 2}]:
        found = run(open_engine(model, example_inputs=inputs), a=a, b=b)
        assert_same(found, {"total": model(a, b, 2)["total"], "output_a": a})


def test_new_weights_reuse_the_export_but_not_the_engine():
    x = torch.randn(3, 8)
    for model in (perceptron(), perceptron()):
        assert_same(run(open_engine(model, x), input=x)["output"], model(x))
    assert len(list(Path("cache/torch").iterdir())) == 1


class Frozen(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        with torch.no_grad():
            return x * self.factor


def test_programs_that_differ_inside_a_block_do_not_share_an_export():
    x = torch.randn(4)
    for factor in (2, 3):
        with torch.enable_grad():
            program = torch.export.export(Frozen(factor), (x,))
        assert_same(run(open_engine(program), x=x)["output"], x * factor)


def test_a_program_and_its_file_have_dynamic_sizes():
    model = perceptron()
    program = torch.export.export(model, (torch.randn(3, 8),), dynamic_shapes=[{0: Dim("batch")}])
    code = program.graph_module.code
    torch.export.save(program, "model.pt2")
    for source in (program, "model.pt2", Path("model.pt2")):
        engine = open_engine(source, cache_mode="off")
        for x in (torch.randn(1, 8), torch.randn(50, 8)):
            assert_same(run(engine, input=x)["output"], model(x))
    assert program.graph_module.code == code


def test_a_convolution_takes_images_of_any_size():
    model, x = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Flatten(2)), torch.randn(1, 3, 20, 13)
    free = [dict.fromkeys([0, 2, 3], Dim.AUTO)]
    engine = open_engine(torch.export.export(model, (torch.ones(2, 3, 9, 9),), dynamic_shapes=free))
    assert_same(run(engine, input=x)["output"], model(x))


class Branch(nn.Module):
    def forward(self, x):
        return x + 1 if x.shape[0] > 4 else x - 1


@pytest.mark.parametrize(
    "options",
    [{}, {"input_shapes": {"x": [7]}}, {"profiles": [{"x": ShapeRange([1], [6], [20])}]}],
)
def test_sizes_that_the_program_was_not_traced_for_are_refused(options):
    program = torch.export.export(Branch(), (torch.ones(6),), dynamic_shapes=[{0: Dim.AUTO}])
    engine = open_engine(program, **options)
    assert_same(run(engine, x=torch.ones(9))["output"], torch.full([9], 2.0))
    with pytest.raises(InputError, match=r"assumes x.size\(\)\[0\] >= 5"):
        run(engine, x=torch.ones(3))


class Parity(nn.Module):
    def forward(self, x, more):
        is_usual = x.shape[0] % 2 == 0 and (x.shape[0] - 9) // 2 != more["y"].shape[0]
        return x + 1 if is_usual else more["y"]


def test_what_the_program_assumes_of_sizes_is_checked():
    example, free = (torch.ones(6), {"y": torch.ones(3)}), {0: Dim.AUTO}
    engine = open_engine(torch.export.export(Parity(), example, dynamic_shapes=[free, {"y": free}]))
    found = run(engine, x=torch.ones(8), more_y=torch.ones(2))
    assert_same(found["output"], torch.full([8], 2.0))
    for size, guard in [(7, "% 2"), (14, "// 2")]:
        with pytest.raises(InputError, match=f"the program assumes.*{guard}"):
            run(engine, x=torch.ones(size), more_y=torch.ones(2))


def test_a_model_that_changes_its_buffers_is_refused():
    with pytest.raises(UnsupportedError, match=r"changes .*running_mean.*eval\(\)"):
        open_engine(nn.BatchNorm1d(4), torch.randn(3, 4))


def test_an_unsupported_operator_is_named():
    class Spectrum(nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).abs()

    with pytest.raises(UnsupportedError, match="_fft_r2c"):
        open_engine(Spectrum(), torch.randn(8))


def test_bad_arguments():
    with pytest.raises(InputError, match="needs example_inputs"):
        open_engine(perceptron())
    with pytest.raises(InputError, match="not int"):
        open_engine(perceptron(), 3)
    with pytest.raises(UnsupportedError, match="cannot trace"):
        open_engine(perceptron(), torch.randn(3, 5))
    Path("text.pt2").write_text("no archive")
    for path, reason in [("text.pt2", "not a zip"), ("absent.pt2", "No such file")]:
        with pytest.raises(FileError, match=reason):
            open_engine(path)
