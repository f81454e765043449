import pytest
from jobs import REPOSITORY, TORCHRUN, result, run
from PIL import Image
from projects import Project

CLASSIFIER, LM = (str(REPOSITORY / "workloads" / name) for name in ("classifier.py", "lm.py"))
SMALL_LM = [LM, "--layers", "1", "--width", "32"]


def test_a_torchvision_model_trains_on_an_image_folder_under_ddp(tmp_path):
    for i in range(8):
        (tmp_path / f"images/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 40), (30 * i, 0, 200)).save(tmp_path / f"images/{i % 2}/{i}.jpg")
    options = ["--model", "shufflenet_v2_x0_5", "--data", "images", "--batch-size", "2", "--workers", "1"]
    launched = run(tmp_path, argv=[*TORCHRUN, CLASSIFIER, *options])
    assert launched["status"] == "completed", launched["log_tail"]
    first, second = (trainer["result"] for trainer in launched["trainers"])
    assert first["weights"] == second["weights"] != first["initial_weights"]
    assert first["buffers"]
    assert "images/0/0.jpg" in [path for _, path, _ in launched["dependencies"]]


def test_accumulation_checkpointing_and_compile_keep_the_language_models_loss(tmp_path):
    whole = result(run(tmp_path, argv=["python", *SMALL_LM, "--batch-size", "8"], steps=5))["losses"]
    options = ["--batch-size", "4", "--accumulate", "2", "--checkpoint", "--compile", "aot_eager"]
    assert result(run(tmp_path, argv=["python", *SMALL_LM, *options], steps=5))["losses"] == pytest.approx(
        whole
    )
    assert whole[-1] < whole[0]


@pytest.mark.slow
def test_all_44_cells(tmp_path):
    project = Project(tmp_path, "")
    project.snakemake("report", "--configfile", "workflow/presets/mixed-precision-cpu.yaml")
    cases = project.report()["cases"]
    assert len(cases) == 44
    for case in cases:
        cell, (reference, extension) = case["variables"], case["sides"]
        if cell["level"] == "O3" or cell["adam"] == "True":
            expected = "equivalent", "within_rounding"
        else:
            expected = "identical", "bitwise"
        check = extension["against_reference"]
        assert (check["verdict"], check["reason"]) == expected, case["name"]
        assert extension["record"]["losses"] == pytest.approx(reference["record"]["losses"], rel=1e-3)
