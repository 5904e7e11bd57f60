"""Python layers that stand in for Caffe's slow CPU layers, under the same names and with the same parameters.

They pass each other maps with the channels last, so they are not for writing into a net by hand: the commands
swap them in, and `convert --fast-cpu` writes such a net. docs/fast-cpu.md says more.
"""

from caffe_siamese.stand_ins.activation import Activation
from caffe_siamese.stand_ins.batch_norm import BatchNorm
from caffe_siamese.stand_ins.convolution import Convolution
from caffe_siamese.stand_ins.order import ChannelsFirst, ChannelsLast
from caffe_siamese.stand_ins.pooling import MaxPooling
from caffe_siamese.stand_ins.scale import Scale

__all__ = ["Activation", "BatchNorm", "ChannelsFirst", "ChannelsLast", "Convolution", "MaxPooling", "Scale"]
