# Alert rules for Rebellions NPUs. Name this file in Prometheus's rule_files, or set
# monitoring.prometheusRule.enabled to get it as a PrometheusRule.
groups:
  - name: rbln-nodes
    rules:
      # The agent leaves out the chips that are drained and have no pod.
      - alert: RBLNChipFaulted
        expr: max by (hostname, card, sid, name, reason, namespace, pod, holders) (rbln_card_faulty_chips{holders!=""})
        for: 10s
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblnchipfaulted
          summary: "Card {{ $labels.sid }} on {{ $labels.hostname }} is faulty under {{ $labels.holders }}"
          description: >-
            Faulty chips: {{ $value }}. {{ $labels.name }}: {{ $labels.reason }}.
            To move the card's pods now, run `kubectl rbln drain {{ $labels.hostname }} {{ $labels.sid }} --reason faulty`.
      # A node without a driver, as during a boot or an upgrade, has no healthy chip. RBLNNodeNotReady covers that.
      - alert: RBLNChipFaulted
        expr: |
          max by (hostname, card, sid, name, reason) (rbln_card_faulty_chips{holders=""})
          unless on (hostname) min_over_time(rbln_node_ready[2m]) == 0
        for: 10s
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnchipfaulted
          summary: "Card {{ $labels.sid }} on {{ $labels.hostname }} is faulty, and no pod is hurt"
          description: >-
            Faulty chips: {{ $value }}. {{ $labels.name }}: {{ $labels.reason }}.
            Before you work on the card, run `kubectl rbln drain {{ $labels.hostname }} {{ $labels.sid }} --reason faulty`.
      - alert: RBLNNodeNotReady
        expr: max by (hostname) (rbln_node_ready) == 0 unless on (hostname) rbln_operator_node_drained
        for: 15m
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblnnodenotready
          summary: "{{ $labels.hostname }} cannot hand out NPUs"
          description: >-
            The Ready condition in `kubectl describe rblnnode {{ $labels.hostname }}` names the cause and the fix.
      - alert: RBLNAgentDown
        expr: max by (hostname) (up{job="rbln-metrics-exporter-service"}) == 0 unless on (hostname) rbln_operator_node_drained
        for: 5m
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblnagentdown
          summary: "The NPU agent on {{ $labels.hostname }} cannot be scraped"
          description: >-
            Without it, NPU pods there can neither start nor stop. Read the status and log of that node's rbln-node pod.
            If it is well, let Prometheus reach its port 9090.
      # An agent without a pod is no target of Prometheus, so RBLNAgentDown cannot see it.
      - alert: RBLNAgentAbsent
        expr: |
          max by (hostname) (rbln_operator_node_agent_running) == 0
          unless on (hostname) up{job="rbln-metrics-exporter-service"} == 0
          unless on (hostname) rbln_operator_node_drained
        for: 10m
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblnagentabsent
          summary: "{{ $labels.hostname }} has no running NPU agent"
          description: >-
            NPU pods there can neither start nor stop. Check that the node is Ready, and run `kubectl rbln doctor`.
      - alert: RBLNEvictionBlocked
        expr: max by (hostname, workload_namespace, workload_pod, event) (rbln_operator_eviction_blocked)
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnevictionblocked
          summary: "Pod {{ $labels.workload_namespace }}/{{ $labels.workload_pod }} stays on a dead NPU of {{ $labels.hostname }}"
          description: >-
            The Event {{ $labels.event }} in `kubectl describe pod -n {{ $labels.workload_namespace }} {{ $labels.workload_pod }}` says why.
      - alert: RBLNPrepareErrors
        expr: sum by (hostname, api) (increase(rbln_node_prepare_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnprepareerrors
          summary: "{{ $labels.hostname }} keeps failing to hand NPUs to a pod"
          description: >-
            Find the pod that does not start with `kubectl get pods -A --field-selector spec.nodeName={{ $labels.hostname }}`.
            Its Events give the reason.
      - alert: RBLNChipHot
        expr: max by (hostname, name, card) (rbln_npu_temperature) > 85 unless on (hostname, name) rbln_npu_out_of_service == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnchiphot
          summary: "NPU {{ $labels.name }} on {{ $labels.hostname }} is at {{ $value }} °C"
          description: >-
            Check the server's fans and inlet temperature.
            To let it cool, run `kubectl rbln drain {{ $labels.hostname }} {{ $labels.name }} --reason hot`.
      - alert: RBLNReadingsDown
        expr: |
          max by (hostname) (rbln_node_readings_up) == 0 unless on (hostname) rbln_node_ready == 0
          unless on (hostname) rbln_operator_node_drained
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnreadingsdown
          summary: "{{ $labels.hostname }} gives no temperature, power or utilization"
          description: >-
            Pods still get NPUs, but a hot chip would go unseen. The log of the node's rbln-node pod has the error.
            Check that `rbln-smi -j` answers there.
  - name: rbln-operator
    rules:
      # Only pods that have waited for all of that time count, so a queue that moves raises nothing.
      - alert: RBLNPodsWaiting
        expr: |
          count by (workload_namespace) (
            max by (workload_namespace, workload_pod) (rbln_operator_pod_waiting_npus)
            and max by (workload_namespace, workload_pod) (rbln_operator_pod_waiting_npus offset 30m)
          )
        for: 1m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnpodswaiting
          summary: "NPU pods in {{ $labels.workload_namespace }} have had no node for 30 minutes"
          description: >-
            Pods that wait: {{ $value }}. `kubectl rbln why -n {{ $labels.workload_namespace }} POD` names what is in the way.
      - alert: RBLNControllerDown
        expr: max(up{job="rbln-operator-controller-manager-metrics-service"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblncontrollerdown
          summary: No NPU controller can be scraped
          description: >-
            Read the status and log of the controller-manager pod. If the scrape fails with 401 or 403,
            bind the ClusterRole rbln-metrics-reader to Prometheus's ServiceAccount.
      # A fleet's upgrade takes hours, and is well for as long as nodes keep completing it.
      # A drained node that is off keeps the policy and its driver from being ready. Other nodes have their own alerts meanwhile.
      - alert: RBLNPolicyNotReady
        expr: |
          (
            max(rbln_operator_clusterpolicy_reconcile_status) > 1
            or max(rbln_operator_clusterpolicy_reconcile_status) == 1
            unless on () (rbln_operator_node_drained and on (hostname) (rbln_operator_node_agent_running == 0 or rbln_node_ready == 0))
          )
          unless on () changes(rbln_operator_driver_upgrade_nodes{state="upgrade-done"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnpolicynotready
          summary: The RBLNClusterPolicy is not ready
          description: >-
            The Ready condition in `kubectl describe rblnclusterpolicy` names the refused setting or the nodes that it waits for.
            If there is no policy, run `helm upgrade` again.
      - alert: RBLNDriverNotReady
        expr: |
          (
            max by (name) (rbln_operator_driver_reconcile_status) > 1
            or max by (name) (rbln_operator_driver_reconcile_status) == 1
            unless on () (rbln_operator_node_drained and on (hostname) (rbln_operator_node_agent_running == 0 or rbln_node_ready == 0))
          )
          unless on () changes(rbln_operator_driver_upgrade_nodes{state="upgrade-done"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblndrivernotready
          summary: "RBLNDriver {{ $labels.name }} is not ready"
          description: >-
            `kubectl describe rblndriver {{ $labels.name }}` lists the nodes that wait, each with its reason.
      - alert: RBLNNodesWithoutDriver
        expr: max(rbln_operator_driver_uncovered_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblnnodeswithoutdriver
          summary: "{{ $value }} NPU nodes have no RBLNDriver"
          description: >-
            `kubectl get nodes -l 'rebellions.ai/npu.deploy.driver=true,!rebellions.ai/npu.driver.owner'` lists them.
            Make exactly one RBLNDriver's nodeSelector the best match for each.
      - alert: RBLNEvictionPaused
        expr: max(rbln_operator_eviction_paused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblnevictionpaused
          summary: So many NPUs are dead at once that their pods are not evicted
          description: >-
            `kubectl get rblnnodes` shows the nodes. Look for a common cause, such as a new driver or firmware.
            Eviction resumes by itself once at most a third of the NPUs are dead.
      - alert: RBLNDriverUpgradeFailed
        expr: max by (hostname) (rbln_operator_node_upgrade_failed) unless on (hostname) rbln_operator_node_drained
        for: 1m
        labels: {severity: critical}
        annotations:
          runbook: docs/operate/alerts.md#rblndriverupgradefailed
          summary: "The driver upgrade has failed on {{ $labels.hostname }}"
          description: >-
            The node stays closed to new pods and holds up the rollout. Its annotation rebellions.ai/npu-driver-upgrade-message says why.
            Remove the cause, or set the former version.
      # Planned work pages nobody, but the failed node keeps its slot.
      - alert: RBLNDriverUpgradeFailed
        expr: max by (hostname) (rbln_operator_node_upgrade_failed) and on (hostname) rbln_operator_node_drained
        for: 30m
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblndriverupgradefailed
          summary: "The driver upgrade has failed on the drained node {{ $labels.hostname }}"
          description: >-
            The node holds up the rollout. To let the others go on, label it rebellions.ai/npu-driver-upgrade.skip=true.
      - alert: RBLNDriverUpgradeBlocked
        expr: max by (hostname) (rbln_operator_node_upgrade_skipped) unless on (hostname) rbln_operator_node_drained
        for: 1h
        labels: {severity: warning}
        annotations:
          runbook: docs/operate/alerts.md#rblndriverupgradeblocked
          summary: "A pod that cannot be evicted keeps {{ $labels.hostname }} on its old driver"
          description: >-
            The node still serves. `kubectl rbln upgrade` names the pod, and what would let it go.
