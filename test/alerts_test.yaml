# promtool test rules test/alerts_test.yaml
# Each alert is quiet at first, and then fires for the robot `bad` and for no other.
rule_files: [../config/alerts.yaml]
evaluation_interval: 30s
tests:
  - interval: 15s
    input_series:
      - series: up{job="ferro_learn", instance="bad"}
        values: 1x4 0x20
      - series: up{job="ferro_learn", instance="good"}
        values: 1x4 0x3 1x16
      - series: up{job="other", instance="other"}
        values: 0x25
    alert_rule_test:
      - {alertname: RobotUnreachable, eval_time: 2m}
      - alertname: RobotUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, job: ferro_learn}
            exp_annotations:
              summary: "bad is off, or its network or its monitor node is down."

  - interval: 15s
    input_series:
      - series: ferro_learn_status_age_seconds{instance="bad"}
        values: 0+15x20
      - series: ferro_learn_status_age_seconds{instance="good"}
        values: 0 15 30 0.1x17
    alert_rule_test:
      - {alertname: ControlSilent, eval_time: 45s}
      - alertname: ControlSilent
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "The control node of bad is dead, frozen or inactive."

  - interval: 15s
    input_series:
      - series: ferro_learn_fault{instance="bad", reason="time jumped back"}
        values: _x4 1x8
    alert_rule_test:
      - {alertname: StoppedByFault, eval_time: 30s}
      - alertname: StoppedByFault
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, reason: time jumped back}
            exp_annotations:
              summary: "bad has stopped: time jumped back."

  - interval: 15s
    input_series:
      - series: ferro_learn_mode{instance="bad", mode="degraded"}
        values: 1x8
      - series: ferro_learn_mode{instance="good", mode="degraded"}
        values: 1 0x7
      - series: ferro_learn_mode{instance="good", mode="active"}
        values: 0 1x7
    alert_rule_test:
      - {alertname: Degraded, eval_time: 15s}
      - alertname: Degraded
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, mode: degraded}
            exp_annotations:
              summary: "bad drives on without a sensor. /diagnostics names it."

  - interval: 15s
    input_series:
      - series: ferro_learn_ticks_total{instance="bad"}
        values: 0+1500x40
      - series: ferro_learn_late_ticks_total{instance="bad"}
        values: 0+30x40
      - series: ferro_learn_ticks_total{instance="good"}
        values: 0+1500x20 0+1500x19
      - series: ferro_learn_late_ticks_total{instance="good"}
        values: 0+7x20 0+7x19
    alert_rule_test:
      - {alertname: TicksLate, eval_time: 4m}
      - alertname: TicksLate
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "Over 1% of the ticks of bad are late. Its computer is busy."

  - interval: 15s
    input_series:
      - series: ferro_learn_compiled{instance="bad"}
        values: 1 0x4
      - series: ferro_learn_compiled{instance="good"}
        values: 1x5
    alert_rule_test:
      - {alertname: SolverInterpreted, eval_time: 0s}
      - alertname: SolverInterpreted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad has no C compiler, so it is slow and cannot hot swap."

  - interval: 15s
    input_series:
      - series: ferro_learn_dropped_messages_total{instance="bad"}
        values: 0+150x40
      - series: ferro_learn_dropped_messages_total{instance="good"}
        values: 0+1x40
    alert_rule_test:
      - {alertname: InputsDropped, eval_time: 4m}
      - alertname: InputsDropped
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad drops invalid messages. Run ferro-learn check."

  - interval: 15s
    input_series:
      - series: ferro_learn_ticks_total{instance="bad"}
        values: 0+1500x16
      - series: ferro_learn_regime_ticks_total{instance="bad", regime="stuck"}
        values: 0x4 1500+1500x11
      - series: ferro_learn_ticks_total{instance="good"}
        values: 0+1500x16
      - series: ferro_learn_regime_ticks_total{instance="good", regime="stuck"}
        values: 0+100x16
      - series: ferro_learn_regime_ticks_total{instance="good", regime="grip"}
        values: 0+1400x16
    alert_rule_test:
      - {alertname: Stuck, eval_time: 1m15s}
      - alertname: Stuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: "The wheels of bad push, and it does not move."

  - interval: 1m
    input_series:
      - series: ferro_learn_prediction_error_meters{instance="bad"}
        values: 0.02x120 0.08x60
      - series: ferro_learn_prediction_error_meters{instance="good"}
        values: 0.1x140 0.9x5 0.1x34
      - series: ferro_learn_prediction_error_meters{instance="exact"}
        values: 0.001x120 0.005x60
    alert_rule_test:
      - {alertname: PredictionsWorse, eval_time: 130m}
      - alertname: PredictionsWorse
        eval_time: 170m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad is predicted twice as badly as it was. Look for wear."

  - interval: 1m
    input_series:
      - series: ferro_learn_rollbacks_total{instance="bad"}
        values: 2x5 3x5
      - series: ferro_learn_rollbacks_total{instance="good"}
        values: 2x11
    alert_rule_test:
      - {alertname: ModelRolledBack, eval_time: 4m}
      - alertname: ModelRolledBack
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "A version for bad was withdrawn. ferro-learn models says why."

  - interval: 1m
    input_series:
      - series: ferro_learn_monitor_warning{instance="bad"}
        values: 1x70
      - series: ferro_learn_monitor_warning{instance="good"}
        values: 1x40 0x30
    alert_rule_test:
      - {alertname: MonitorWarns, eval_time: 30m}
      - alertname: MonitorWarns
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: "bad drifts, or its retraining needs you. See /diagnostics."
