apiVersion: v2
name: rbln-npu-operator-chart
description: The objects of the vendor's release that stand in the way of a takeover
version: 0.5.0
