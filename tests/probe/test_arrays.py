"""The arrays that a script saves after a validation."""

from jobs import SETUP, run

from samestep.records.extract_course import extract_course
from samestep.run.spec import Plan, Spec

SCRIPT = """
import numpy as np
from torchvision.utils import save_image
np.save("cache.npy", np.ones(7))
with torch.no_grad():
    scores = model.eval()(x).numpy()
for own in (scores, scores, 1.01 * scores, -scores, scores[::-1]):
    np.savetxt("scores.csv", np.c_[np.arange(8) + 10**6, own])
np.savez("other.npz", names=["a", "b"], count=3)
for normalize in (False, True):
    save_image(x.view(2, 1, 4, 4), "grid.png", normalize=normalize)
"""


def test_scale_sign_order_and_layout_all_show(tmp_path):
    launched = run(tmp_path, SETUP + SCRIPT, spec=Spec(plan=Plan()), timed=False, share_import=True)
    [pause] = extract_course(launched, Plan()).pauses
    table, image = pause.results.values()
    assert (table.file, image.file) == ("scores.csv", "grid.png")
    assert [abs(each / table.values[0] - 1) > 1e-3 for each in table.values[1:]] == [False, True, True, True]
    assert abs(image.values[1] / image.values[0] - 1) > 1e-3
