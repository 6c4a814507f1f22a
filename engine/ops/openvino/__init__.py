"""The `org.openvinotoolkit` operators, found in models converted from Caffe and MXNet."""

OPENVINO = "org.openvinotoolkit"
