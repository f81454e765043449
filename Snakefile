# The rules come with the package, so upgrading samestep upgrades them.
import samestep


include: samestep.rules()
