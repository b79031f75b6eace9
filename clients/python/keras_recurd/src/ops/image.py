"""Operations on images, of which the engine has none."""

from keras_recurd.src.ops.refusals import add_refusals

add_refusals(globals())
