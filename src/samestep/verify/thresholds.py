"""The thresholds that a verdict on two runs' numbers depends on, each with its reason.

An error is relative, and a unit is one rounding of the precision in question. A room is a multiple.
"""

FP32_BITS, FP16_BITS = 23, 10
MIN_STEPS = 4  # Rounding can flip a ReLU in any step, so an error must last this long, and a run be as long.

# Controls: how far an altered run may be from its side's ordinary run.
CONTROL = 1e-4  # In float32, initial weights and a loss are about 1e-7 from float64's, and gradients 3e-7.
CONTROL_OF_TABLE = 1e-3  # A table of positions holds the rounding of its largest angle.
CONTROL_UNITS, CONTROL_GRADIENT_UNITS = 8, 25  # The same in half precision, for a value and a gradient.
CONTROL_IN_HALF = 0.1  # Gradients that are further off have other masks or weights, or have overflowed.
CONTROL_OF_ONE_TENSOR = 30  # One small gradient may be so many times as far off as all together.
MANY_KINKS, FLIPPED = 20_000, 0.03  # Among so many ReLUs rounding flips one, which moves gradients so far.
LOSS_GROWTH = 1e3  # Training amplifies a difference by less from one step's loss to the next.
FAR_APART = (
    0.02,
    0.3,
)  # Two sides' losses that part by a share between these are neither rounded nor scaled.
JITTER_ROOM_IN_FP32, JITTER_ROOM_IN_HALF = 30, 3  # For a model that is more sensitive than usual.

# The mathematics: two runs in float64.
EXACT = 1e-9  # Rounding in float64 stays far below this.
FLOAT32_CONSTANT = 3e-7  # What one rounding to float32 does, as to a table from NumPy.
CLEAR = 2e-6  # Such a constant stays below this. No bug that we know of does.
STAYS_SMALL = 2e-5  # What it grows to over the first steps.
NOISE_ROOM = 1e3  # So many times the error of a jittered run is still rounding.
FLIP_GROWTH = 1e6  # A small difference can grow so much in one step, as when it flips a ReLU.
SAYS_NOTHING = 1e-5  # Rounding that has grown beyond this could hide a bug in the later steps.
CLIPPING_EPSILON = 1e-4  # torch adds 1e-6 to the norm that it clips by, and code written by hand may not.
WRONG_SCALE = 1e-3  # Training does not amplify a small difference into one such factor for all gradients.
LEAST_SCALE = 1.5  # A loss that is off by less than this factor is wrong, and not merely scaled.
LEAST_SHARE = 1e-5  # A tensor that is smaller than this share of the others is judged by that share.
LEAST_CHANGE = 1e-6  # A change is the difference of two values, and holds their rounding.
SAME_START = 1e-4  # Pairs initial values, although one side has rounded them to float32.
SAME_LOSS = 1e-13  # The loss of a bug can be this close, since errors cancel in a mean.

# Kernels, and wide runs in float32. The floor is how far a run moves when its rounding falls otherwise.
FLOOR_ROOM = 4  # The floor holds two runs' rounding, and a harmless difference at most as much.
FLOOR_SHARE = 1e-2  # A tensor that is smaller than this share of the others holds their rounding.
LIKELY_FLIP = 0.002  # The chance that rounding flips a ReLU, beyond which one step's gradients say little.
KERNEL_ROOM = 3  # A kernel may round a few times where plain torch rounds once.
NOT_WORSE = 1.5  # A kernel that is about as far off on the other side is no change.
KERNEL_UNITS = 8  # In later steps, a value that falls on a kernel's other side of a tie moves results less.

# Rounding: a side's distance from float64, beside the other's. Rooms are for all tensors, and for one.
HARMLESS = 3e-5  # Another order of summation can do this in float32, however small the reference's error.
ROOM_IN_HALF, ROOM_IN_FP32 = (2.0, 3.0), (10.0, 20.0)  # In float32 the error depends more on the kernel.
ROOM_TO_PASS_AT_ONCE = (1.5, 2.5)  # One step is less evidence than a driven run.
STEPS_FOR_A_MEDIAN = 8
INFERENCE_ROOM, INFERENCE_UNITS = 30, 32  # Sums of outputs estimate an error only roughly.

# Open loop: two driven runs in their own precision.
MOST_ROOM, LEAST_ROOM, ROOM_SCALE = 30.0, 3.0, 0.1  # Large noise grows slower than its cause, so gets less.
UPDATE_ROOM = 6.0  # An update is the difference of two rounded weights.
UPDATE_NOISE = 2.0**-16  # Adam's bias correction in float32 adds this share of an update.
LEAST_NOISE = 2.0**-18  # Initialisers and norms round differently between machines and kernels.
LARGEST_FLIP = 0.25  # A flipped ReLU or max-pool moves one step's gradient by less.
MUST_SEE = 0.01  # A pass must have been able to see a gradient that is this far off.

# Later steps. Rounding grows step by step, and a fault comes at once.
JUMP = 1e4  # In float64, an error that is so many times all before it was not amplified from them.
SUDDEN, SUDDEN_UNITS = 100, 64  # The same in a run's own precision, and its least size.
AFTER_SAME_BITS, AMID_ROUNDING = 1e-3, 0.02  # Its least size by what came before.
DRIVEN_ROUNDING = 1e-3  # Rounding adds up to this in driven runs.
AFTER_A_SMALL_JUMP = 1e-3  # A constant in float32 stays below this while training is damped.
OTHER_SAMPLES = 0.05  # Inputs that are this far apart are other samples, in any precision.
MISPLACED = 1e3  # Outputs that are merely off move both of their sums about as far.
DRIVEN_ROOM = 30  # In wide driven runs, rounding stays under so many times that of the first steps.
CALM = 1e-4  # An ordinary run whose losses stay this close to float64's does not amplify rounding.
FIRST_TOKEN_ROOM = 30  # A token whose error is so many times the smallest stands out from the rounding.
TOKEN_ROOM = 10  # The worst token is less than so many times as far off as the average one.
SAME_TENSOR, LOOK_ROOM = 1e-11, 100  # To place a fault, tensors match so closely, or so many times the loss.
SAME_MEAN = 1e-13  # A block's mean depends on the order in which it was summed.
OVERFLOWS_IN_A_ROW = 30  # By then a scaler has halved its scale far below 1, so the gradients are at fault.
SAME_STATE = 1e-12  # A state that is saved and loaded keeps its bits, but may be summed in another order.
