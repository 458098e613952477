---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: rblnnodes.rebellions.ai
spec:
  group: rebellions.ai
  names:
    kind: RBLNNode
    listKind: RBLNNodeList
    plural: rblnnodes
    singular: rblnnode
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.product
      name: Product
      type: string
    - jsonPath: .status.npus
      name: NPUs
      type: integer
    - jsonPath: .status.healthy
      name: Healthy
      type: integer
    - jsonPath: .status.free
      name: Free
      type: integer
    - jsonPath: .status.api
      name: API
      type: string
    - jsonPath: .status.driverVersion
      name: Driver
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.workload
      name: Workload
      priority: 1
      type: string
    - jsonPath: .spec.apiReason
      name: API-Reason
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=='Ready')].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          RBLNNode joins the controller and the agent of the node of the same name:
          the controller writes the spec and the agent the status.
        properties:
          apiVersion:
            description: APIVersion defines the versioned schema of this representation
              of an object.
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
            type: string
          metadata:
            type: object
          spec:
            description: RBLNNodeSpec is what the controller asks of one node's agent.
            properties:
              api:
                description: API is the API through which the node should offer its
                  NPUs.
                enum:
                - dra
                - device-plugin
                - none
                type: string
              apiReason:
                description: APIReason says why that API was chosen.
                type: string
              apiReasonCode:
                description: APIReasonCode is Unmet or TurnedOff if the node lacks
                  the API that was asked for. Where it disagrees with apiReason, apiReason
                  holds.
                maxLength: 64
                type: string
              cordoned:
                description: Cordoned is the Node's spec.unschedulable. The node goes
                  on offering its NPUs, and counts none as free.
                type: boolean
              keepBinding:
                description: KeepBinding forbids the agent to bind an NPU to another
                  kernel driver.
                type: boolean
              keepRuntime:
                description: KeepRuntime forbids the agent to switch CDI on in this
                  node's container runtime.
                type: boolean
              noMetrics:
                description: NoMetrics has the agent serve no metrics and read no
                  sensors on this node.
                type: boolean
              outOfService:
                description: OutOfService is the Node's annotation rebellions.ai/npu.out-of-service.
                maxLength: 4096
                type: string
              permittedDriver:
                description: |-
                  PermittedDriver is the ID of the driver for which the loaded module may be unloaded, once the
                  withdrawal is complete.
                maxLength: 64
                type: string
              withdrawal:
                description: Withdrawal, if not empty, has the node offer no NPU and
                  says why. Its holders are still served.
                maxLength: 512
                type: string
              withdrawalCode:
                description: WithdrawalCode is the withdrawal's cause as one word,
                  such as DriverUpgrade. Where it disagrees with withdrawal, withdrawal
                  holds.
                maxLength: 64
                type: string
              workload:
                description: |-
                  Workload is what the node's NPUs should be used by. For virtual machines, the API device-plugin
                  means the sandbox device plugin.
                enum:
                - container
                - vm-passthrough
                type: string
            type: object
          status:
            description: RBLNNodeStatus is what a node's agent reports. The controller
              does not trust it.
            properties:
              api:
                description: API is the API through which the node offers its NPUs
                  now.
                enum:
                - dra
                - device-plugin
                - none
                type: string
              blocks:
                description: Blocks lists the aligned sets that a shape can get, smallest
                  first.
                items:
                  description: Blocks are the aligned sets of one size that a node's
                    chips form.
                  properties:
                    npus:
                      description: NPUs is the number of chips in each block.
                      format: int32
                      type: integer
                    starts:
                      description: Starts are the blocks' first positions. A block's
                        other chips have the positions that follow.
                      items:
                        format: int32
                        type: integer
                      maxItems: 64
                      type: array
                      x-kubernetes-list-type: atomic
                  required:
                  - npus
                  - starts
                  type: object
                maxItems: 8
                type: array
                x-kubernetes-list-type: atomic
              bootID:
                description: |-
                  BootID is the boot of the node during which the agent completed the scan reported here.
                  It is empty until a scan has completed.
                maxLength: 64
                type: string
              conditions:
                items:
                  description: Condition contains details for one aspect of the current
                    state of this API Resource.
                  properties:
                    lastTransitionTime:
                      description: |-
                        lastTransitionTime is the last time the condition transitioned from one status to another.
                        This should be when the underlying condition changed.
                      format: date-time
                      type: string
                    message:
                      description: |-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      maxLength: 32768
                      type: string
                    observedGeneration:
                      description: |-
                        observedGeneration represents the .metadata.generation that the condition was set based upon.
                        For instance, if .metadata.generation is currently 12, but the .
                      format: int64
                      minimum: 0
                      type: integer
                    reason:
                      description: reason contains a programmatic identifier indicating
                        the reason for the condition's last transition.
                      maxLength: 1024
                      minLength: 1
                      pattern: ^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      maxLength: 316
                      pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              devices:
                description: Devices lists the chips in topology order.
                items:
                  description: Device is one NPU chip.
                  properties:
                    bookedFor:
                      description: BookedFor is the namespace/name of a device-plugin
                        pod for which the kubelet keeps the device, while no container
                        holds it.
                      maxLength: 317
                      type: string
                    card:
                      description: Card is the serial number of the board that carries
                        the chip.
                      maxLength: 64
                      type: string
                    deadSince:
                      description: DeadSince is the start of a fault that has lasted
                        a whole hold-down and has not ended.
                      format: date-time
                      type: string
                    free:
                      description: Free says that the device is healthy, in service,
                        neither held nor booked, and on a node that is not cordoned.
                      type: boolean
                    healthy:
                      description: Healthy says that the device works.
                      type: boolean
                    idleSince:
                      description: IdleSince is set once a held device has shown no
                        utilization for ten minutes. It is the time of the first such
                        reading.
                      format: date-time
                      type: string
                    metricsName:
                      description: MetricsName is the chip's label "name" in metrics
                        and alerts, such as rbln3. It can move to another chip.
                      maxLength: 64
                      type: string
                    name:
                      description: Name is the device's name in ResourceSlices, made
                        from its PCI address.
                      maxLength: 63
                      type: string
                    partitionMode:
                      description: PartitionMode is set for an SR-IOV virtual function,
                        such as vf4 for one of a chip's four.
                      maxLength: 16
                      type: string
                    position:
                      description: Position is the device's place in the node's topology
                        order.
                      format: int32
                      type: integer
                    product:
                      description: Product is the card's name, such as RBLN-CA25.
                      maxLength: 64
                      type: string
                    reason:
                      description: Reason says why the device is unhealthy or is not
                        offered.
                      maxLength: 512
                      type: string
                  required:
                  - free
                  - healthy
                  - name
                  - position
                  type: object
                maxItems: 128
                type: array
                x-kubernetes-list-type: atomic
              driver:
                description: NodeDriver is the state of a node's kernel driver.
                properties:
                  id:
                    description: ID identifies the loaded driver, as the annotation
                      rebellions.ai/driver-id of its pod does.
                    maxLength: 64
                    type: string
                  needsReload:
                    description: NeedsReload says that the container which loaded
                      the module has gone, and its image cannot start over a loaded
                      module.
                    type: boolean
                  source:
                    description: DriverSource says who installed a node's driver.
                    enum:
                    - host
                    - container
                    - none
                    type: string
                  version:
                    description: Version is the RBLNDriver's version that goes with
                      the ID.
                    maxLength: 128
                    type: string
                  waiting:
                    description: Waiting says what a new driver pod waits for, such
                      as the processes that block an unload.
                    maxLength: 512
                    type: string
                type: object
              driverVersion:
                description: DriverVersion is the version of the loaded kernel driver,
                  as it gives it.
                maxLength: 64
                type: string
              family:
                description: 'Family is the family of the node''s first NPU: atom
                  or rebel100.'
                maxLength: 64
                type: string
              free:
                description: Free counts the chips that a new pod could get.
                format: int32
                minimum: 0
                type: integer
              healthy:
                description: Healthy counts the chips that work.
                format: int32
                minimum: 0
                type: integer
              holders:
                description: Holders lists what holds the chips.
                items:
                  description: Holder is something that holds devices of a node.
                  properties:
                    devices:
                      description: Devices are the names of the devices held.
                      items:
                        type: string
                      maxItems: 128
                      type: array
                      x-kubernetes-list-type: atomic
                    kind:
                      description: HolderKind says what holds a device.
                      enum:
                      - Claim
                      - Pod
                      - VM
                      - Foreign
                      - Unknown
                      type: string
                    name:
                      description: Name of the claim or pod; for other holders, a
                        description.
                      maxLength: 253
                      type: string
                    namespace:
                      description: Namespace of the claim or pod.
                      maxLength: 63
                      type: string
                  required:
                  - kind
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-list-type: atomic
              npus:
                description: NPUs counts the node's chips, with or without a driver.
                format: int32
                minimum: 0
                type: integer
              observedGeneration:
                description: ObservedGeneration is the generation of the spec that
                  the agent last acted on.
                format: int64
                type: integer
              os:
                description: NodeOS is a node's operating system, as its os-release
                  file gives it.
                properties:
                  id:
                    maxLength: 64
                    type: string
                  versionID:
                    maxLength: 64
                    type: string
                type: object
              product:
                description: Product is the product of the node's first NPU.
                maxLength: 64
                type: string
              workload:
                description: |-
                  Workload is the workload that the node's NPUs are bound for. It follows the spec once the last
                  holder of the other one has gone.
                enum:
                - container
                - vm-passthrough
                type: string
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
