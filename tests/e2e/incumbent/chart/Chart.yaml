apiVersion: v2
name: rbln-npu-operator-chart
description: A stand-in for the vendor's chart, written from its documentation
version: 0.5.0
