rule_files: [../../../chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: each fault raises its alert, and only that
    interval: 1m
    input_series:
      - {series: 'rbln_card_faulty_chips{hostname="faulted",name="rbln0"}', values: 1+0x70}
      - {series: 'rbln_node_ready{hostname="faulted"}', values: 1+0x70}
      - {series: 'rbln_card_faulty_chips{hostname="no-driver",name="rbln0"}', values: 1+0x70}
      - {series: 'rbln_node_readings_up{hostname="no-driver"}', values: 0+0x70}
      - {series: 'rbln_node_ready{hostname="no-driver"}', values: 0+0x70}
      - {series: 'rbln_node_readings_up{hostname="blind"}', values: 0+0x70}
      - {series: 'rbln_npu_temperature{hostname="hot",name="rbln2"}', values: 90+0x70}
      - {series: 'rbln_npu_temperature{hostname="hot",name="rbln3"}', values: 85+0x70}
      - {series: 'rbln_node_prepare_errors_total{hostname="failing",api="dra"}', values: 0+1x70}
      - {series: 'rbln_node_prepare_errors_total{hostname="failed-once",api="dra"}', values: 0+0x62 1+0x7}
      - {series: 'rbln_card_faulty_chips{hostname="no-driver",name="rbln7",holders="team/job"}', values: 1+0x70}
      - {series: 'up{hostname="silent",job="rbln-metrics-exporter-service"}', values: 0+0x70}
      - {series: 'up{job="rbln-operator-controller-manager-metrics-service"}', values: 0+0x70}
      - {series: rbln_operator_clusterpolicy_reconcile_status, values: 2+0x70}
      - {series: 'rbln_operator_driver_reconcile_status{name="stuck"}', values: 1+0x70}
      - {series: 'rbln_operator_driver_reconcile_status{name="well"}', values: 0+0x70}
      - {series: rbln_operator_eviction_paused, values: 1+0x70}
      - {series: rbln_operator_driver_uncovered_nodes, values: 1+0x70}
      - {series: 'rbln_operator_node_upgrade_failed{hostname="stuck"}', values: 1+0x70}
      - {series: 'rbln_operator_node_upgrade_skipped{hostname="blocked"}', values: 1+0x70}
      - {series: 'rbln_operator_node_upgrade_skipped{hostname="just-skipped"}', values: _x40 1+0x30}
      - {series: 'rbln_operator_node_agent_running{hostname="silent"}', values: 0+0x70}
      - {series: 'rbln_operator_node_agent_running{hostname="absent"}', values: 0+0x70}
      - {series: 'rbln_operator_node_agent_running{hostname="hot"}', values: 1+0x70}
      - {series: 'rbln_operator_eviction_blocked{hostname="guarded",workload_pod="llm"}', values: 1+0x70}
      - {series: 'rbln_operator_pod_waiting_npus{workload_namespace="starved",workload_pod="a"}', values: 4+0x70}
      - {series: 'rbln_operator_pod_waiting_npus{workload_namespace="moving",workload_pod="a"}', values: 4+0x45 stale}
      - {series: 'rbln_operator_pod_waiting_npus{workload_namespace="moving",workload_pod="b"}', values: _x44 4+0x25}
      - {series: 'rbln_operator_driver_upgrade_nodes{state="upgrade-done"}', values: 5+0x70}
    promql_expr_test:
      - expr: count by (alertname, hostname, name) (ALERTS{alertstate="firing"})
        eval_time: 66m
        exp_samples:
          - {value: 1, labels: '{alertname="RBLNChipFaulted",hostname="faulted",name="rbln0"}'}
          - {value: 1, labels: '{alertname="RBLNChipFaulted",hostname="no-driver",name="rbln7"}'}
          - {value: 1, labels: '{alertname="RBLNNodeNotReady",hostname="no-driver"}'}
          - {value: 1, labels: '{alertname="RBLNReadingsDown",hostname="blind"}'}
          - {value: 1, labels: '{alertname="RBLNChipHot",hostname="hot",name="rbln2"}'}
          - {value: 1, labels: '{alertname="RBLNPrepareErrors",hostname="failing"}'}
          - {value: 1, labels: '{alertname="RBLNAgentDown",hostname="silent"}'}
          - {value: 1, labels: '{alertname="RBLNControllerDown"}'}
          - {value: 1, labels: '{alertname="RBLNPolicyNotReady"}'}
          - {value: 1, labels: '{alertname="RBLNDriverNotReady",name="stuck"}'}
          - {value: 1, labels: '{alertname="RBLNNodesWithoutDriver"}'}
          - {value: 1, labels: '{alertname="RBLNEvictionPaused"}'}
          - {value: 1, labels: '{alertname="RBLNDriverUpgradeFailed",hostname="stuck"}'}
          - {value: 1, labels: '{alertname="RBLNDriverUpgradeBlocked",hostname="blocked"}'}
          - {value: 1, labels: '{alertname="RBLNAgentAbsent",hostname="absent"}'}
          - {value: 1, labels: '{alertname="RBLNEvictionBlocked",hostname="guarded"}'}
          - {value: 1, labels: '{alertname="RBLNPodsWaiting"}'}
      - expr: count by (hostname, severity) (ALERTS{alertname="RBLNChipFaulted"})
        eval_time: 66m
        exp_samples:
          - {value: 1, labels: '{hostname="faulted",severity="warning"}'}
          - {value: 1, labels: '{hostname="no-driver",severity="critical"}'}
  - name: an upgrade that makes progress raises nothing
    interval: 1m
    input_series:
      - {series: rbln_operator_clusterpolicy_reconcile_status, values: 1+0x70}
      - {series: 'rbln_operator_driver_reconcile_status{name="moving"}', values: 1+0x70}
      - {series: 'rbln_operator_driver_upgrade_nodes{state="upgrade-done"}', values: 0+1x70}
      - {series: 'rbln_operator_driver_upgrade_nodes{state="upgrade-failed"}', values: 0+0x70}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 66m, exp_samples: []}
