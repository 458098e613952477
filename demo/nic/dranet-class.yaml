# The DeviceClass from which `kubectl rbln claim --nics` and the chart's shapes take their NICs.
# dranet, the DRA driver for NICs, publishes the devices but creates no class.
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata:
  name: dranet
spec:
  selectors:
    - cel:
        expression: device.driver == "dra.net"
