# Alert rules for Rebellions NPUs. Name this file in Prometheus's rule_files, or set
# monitoring.prometheusRule.enabled to get it as a PrometheusRule.
groups:
  - name: rbln-nodes
    rules:
      # A node without a driver, as during a boot or an upgrade, has no healthy chip. RBLNNodeNotReady covers that,
      # but a chip that a pod holds is always named.
      - alert: RBLNChipFaulted
        expr: |
          max by (hostname, name, card, namespace, pod) (rbln_npu_health) == 1
          unless on (hostname) min_over_time(rbln_node_ready[2m]) == 0
          or max by (hostname, name, card, namespace, pod) (rbln_npu_health{pod!=""}) == 1
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "NPU {{ $labels.name }} on {{ $labels.hostname }} is faulty"
          description: >-
            No new pod gets it.{{ if $labels.pod }} Pod {{ $labels.namespace }}/{{ $labels.pod }} holds it: its Events say whether it is evicted.{{ end }}
            `kubectl describe rblnnode {{ $labels.hostname }}` gives the reason. If the chip does not recover, reset it or replace its card.
      - alert: RBLNNodeNotReady
        expr: max by (hostname) (rbln_node_ready) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.hostname }} cannot hand out NPUs"
          description: >-
            The Ready condition in `kubectl describe rblnnode {{ $labels.hostname }}` names the cause and the fix.
      - alert: RBLNAgentDown
        expr: max by (hostname) (up{job="rbln-metrics-exporter-service"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The NPU agent on {{ $labels.hostname }} cannot be scraped"
          description: >-
            Without it, NPU pods there can neither start nor stop. Read the status and log of that node's rbln-node pod.
            If it is well, let Prometheus reach its port 9090.
      - alert: RBLNPrepareErrors
        expr: sum by (hostname, api) (increase(rbln_node_prepare_errors_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hostname }} keeps failing to hand NPUs to a pod"
          description: >-
            Find the pod that does not start with `kubectl get pods -A --field-selector spec.nodeName={{ $labels.hostname }}`.
            Its Events give the reason.
      - alert: RBLNChipHot
        expr: max by (hostname, name, card) (rbln_npu_temperature) > 85
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "NPU {{ $labels.name }} on {{ $labels.hostname }} is at {{ $value }} °C"
          description: >-
            Check the server's fans and inlet temperature. Until it cools, keep new pods off with `kubectl cordon {{ $labels.hostname }}`.
      - alert: RBLNReadingsDown
        expr: max by (hostname) (rbln_node_readings_up) == 0 unless on (hostname) rbln_node_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.hostname }} gives no temperature, power or utilization"
          description: >-
            Pods still get NPUs, but a hot chip would go unseen. The log of the node's rbln-node pod has the error.
            Check that `rbln-smi -j` answers there.
  - name: rbln-operator
    rules:
      - alert: RBLNControllerDown
        expr: max(up{job="rbln-operator-controller-manager-metrics-service"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No NPU controller can be scraped
          description: >-
            Read the status and log of the controller-manager pod. If the scrape fails with 401 or 403,
            bind the ClusterRole rbln-metrics-reader to Prometheus's ServiceAccount.
      # A fleet's upgrade takes hours, and is well for as long as nodes keep completing it.
      - alert: RBLNPolicyNotReady
        expr: |
          max(rbln_operator_clusterpolicy_reconcile_status) > 0
          unless on () changes(rbln_operator_driver_upgrade_nodes{state="upgrade-done"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The RBLNClusterPolicy is not ready
          description: >-
            The Ready condition in `kubectl describe rblnclusterpolicy` names the refused setting or the nodes that it waits for.
            If there is no policy, run `helm upgrade` again.
      - alert: RBLNDriverNotReady
        expr: |
          max by (name) (rbln_operator_driver_reconcile_status) > 0
          unless on () changes(rbln_operator_driver_upgrade_nodes{state="upgrade-done"}[30m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "RBLNDriver {{ $labels.name }} is not ready"
          description: >-
            `kubectl describe rblndriver {{ $labels.name }}` lists the nodes that wait, each with its reason.
      - alert: RBLNNodesWithoutDriver
        expr: max(rbln_operator_driver_uncovered_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} NPU nodes have no RBLNDriver"
          description: >-
            `kubectl get nodes -l 'rebellions.ai/npu.deploy.driver=true,!rebellions.ai/npu.driver.owner'` lists them.
            Make exactly one RBLNDriver's nodeSelector the best match for each.
      - alert: RBLNEvictionPaused
        expr: max(rbln_operator_eviction_paused) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: So many NPUs are dead at once that their pods are not evicted
          description: >-
            `kubectl get rblnnodes` shows the nodes. Look for a common cause, such as a new driver or firmware.
            Eviction resumes by itself once at most a third of the NPUs are dead.
      - alert: RBLNDriverUpgradeFailed
        expr: max(rbln_operator_driver_upgrade_nodes{state="upgrade-failed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The driver upgrade has failed on {{ $value }} nodes"
          description: >-
            They stay closed to new pods and hold up the rollout. `kubectl get nodes -l rebellions.ai/npu-driver-upgrade-state=upgrade-failed`
            lists them, and their annotation rebellions.ai/npu-driver-upgrade-message says why. Remove the cause, or set the former version.
