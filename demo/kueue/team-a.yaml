# Apply this in the team's namespace. The team owns four NPUs, and may borrow what its cohort does not use.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team-a
spec:
  cohortName: npus
  namespaceSelector: {}
  preemption:
    # Only a Job of higher priority takes lent chips back. With Any, every Job within the team's quota does.
    reclaimWithinCohort: LowerPriority
    withinClusterQueue: LowerPriority
  resourceGroups:
    # Kueue holds back a Job that asks for a resource which is missing here.
    - coveredResources: [rebellions.ai/npu, cpu, memory]
      flavors:
        - name: npu
          resources:
            - {name: rebellions.ai/npu, nominalQuota: 4}
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 512Gi}
---
# The queue named "default" takes every Job and pod that names no queue, so a missing label cannot bypass the quota.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: default
spec:
  clusterQueue: team-a
