"""For the tests of what is loaded. By default, int8 activations would hide a small mistake."""

from functools import partial

import halmoe.transformers

from_pretrained = partial(halmoe.transformers.from_pretrained, precision="float32")
