rule_files: [../../../chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a card raises one alert, with its serial, reason and holder
    interval: 1m
    input_series:
      - series: 'rbln_card_faulty_chips{hostname="n",sid="11",name="rbln0",reason="it has left the PCI bus",holders="team/llm"}'
        values: 4+0x5
    alert_rule_test:
      - alertname: RBLNChipFaulted
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, hostname: "n", sid: "11", name: rbln0, reason: it has left the PCI bus, holders: team/llm}
            exp_annotations:
              summary: Card 11 on n is faulty under team/llm
              description: >-
                Faulty chips: 4. rbln0: it has left the PCI bus. To move the card's pods now, run `kubectl rbln drain n 11 --reason faulty`.
              runbook: docs/operate/alerts.md#rblnchipfaulted
  - name: planned work raises nothing
    interval: 1m
    input_series:
      - {series: 'rbln_operator_node_drained{hostname="off"}', values: 1+0x70}
      - {series: 'rbln_operator_node_agent_running{hostname="off"}', values: 0+0x70}
      - {series: 'up{hostname="off",job="rbln-metrics-exporter-service"}', values: 0+0x70}
      - {series: 'rbln_operator_node_drained{hostname="no-agent"}', values: 1+0x70}
      - {series: 'rbln_operator_node_agent_running{hostname="no-agent"}', values: 0+0x70}
      - {series: 'rbln_operator_node_drained{hostname="emptied"}', values: 1+0x70}
      - {series: 'rbln_node_ready{hostname="emptied"}', values: 0+0x70}
      - {series: 'rbln_operator_node_drained{hostname="blind"}', values: 1+0x70}
      - {series: 'rbln_node_readings_up{hostname="blind"}', values: 0+0x70}
      - {series: 'rbln_npu_temperature{hostname="hot",name="rbln2"}', values: 90+0x70}
      - {series: 'rbln_npu_out_of_service{hostname="hot",name="rbln2"}', values: 1+0x70}
      - {series: rbln_operator_clusterpolicy_reconcile_status, values: 1+0x70}
      - {series: 'rbln_operator_driver_reconcile_status{name="waits"}', values: 1+0x70}
    promql_expr_test:
      - {expr: 'ALERTS', eval_time: 66m, exp_samples: []}
  - name: planned work hides no refused policy
    interval: 1m
    input_series:
      - {series: 'rbln_operator_node_drained{hostname="off"}', values: 1+0x70}
      - {series: 'rbln_operator_node_agent_running{hostname="off"}', values: 0+0x70}
      - {series: rbln_operator_clusterpolicy_reconcile_status, values: 2+0x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 66m
        exp_samples: [{value: 1, labels: '{alertname="RBLNPolicyNotReady"}'}]
  - name: a drained node's failed upgrade holds up the rollout, and warns without paging
    interval: 1m
    input_series:
      - {series: 'rbln_operator_node_drained{hostname="drained"}', values: 1+0x70}
      - {series: 'rbln_operator_node_upgrade_failed{hostname="drained"}', values: 1+0x70}
      - {series: 'rbln_operator_node_upgrade_failed{hostname="serving"}', values: 1+0x70}
    promql_expr_test:
      - expr: count by (hostname, severity) (ALERTS{alertname="RBLNDriverUpgradeFailed", alertstate="firing"})
        eval_time: 66m
        exp_samples:
          - {value: 1, labels: '{hostname="drained",severity="warning"}'}
          - {value: 1, labels: '{hostname="serving",severity="critical"}'}
