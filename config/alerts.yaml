# Prometheus alert rules for robots that set metrics.port. See docs/deployment.md.
# They expect the robots in a scrape job named ferro_learn, scraped at least every 15 s.
groups:
  - name: ferro_learn
    rules:
      - alert: RobotUnreachable
        expr: up{job="ferro_learn"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is off, or its network or its monitor node is down."

      - alert: ControlSilent
        expr: ferro_learn_status_age_seconds > 5
        for: 1m  # A first start compiles the solver.
        labels: {severity: critical}
        annotations:
          summary: "The control node of {{ $labels.instance }} is dead, frozen or inactive."

      - alert: StoppedByFault
        expr: ferro_learn_fault == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stopped: {{ $labels.reason }}."

      - alert: Degraded
        expr: ferro_learn_mode{mode="degraded"} == 1
        for: 30s
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drives on without a sensor. /diagnostics names it."

      - alert: TicksLate
        expr: rate(ferro_learn_late_ticks_total[5m]) / rate(ferro_learn_ticks_total[5m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the ticks of {{ $labels.instance }} are late. Its computer is busy."

      - alert: SolverInterpreted
        expr: ferro_learn_compiled == 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no C compiler, so it is slow and cannot hot swap."

      - alert: InputsDropped
        expr: rate(ferro_learn_dropped_messages_total[5m]) > 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drops invalid messages. Run ferro-learn check."

      - alert: Stuck
        expr: >-
          rate(ferro_learn_regime_ticks_total{regime="stuck"}[1m])
          / ignoring (regime) rate(ferro_learn_ticks_total[1m]) > 0.5
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The wheels of {{ $labels.instance }} push, and it does not move."

      # Against its own last day, so that it suits a robot of any size. Under 1 cm is noise.
      - alert: PredictionsWorse
        expr: >-
          quantile_over_time(0.5, ferro_learn_prediction_error_meters[30m])
          > 2 * quantile_over_time(0.5, ferro_learn_prediction_error_meters[1d] offset 1h) + 0.01
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is predicted twice as badly as it was. Look for wear."

      - alert: MonitorWarns
        expr: ferro_learn_monitor_warning == 1
        for: 1h  # It may fix a drift by itself.
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} drifts, or its retraining needs you. See /diagnostics."

      - alert: ModelRolledBack
        expr: increase(ferro_learn_rollbacks_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A version for {{ $labels.instance }} was withdrawn. ferro-learn models says why."
