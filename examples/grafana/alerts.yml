# Alert rules for Prometheus. List this file under rule_files, and scrape the host under the job name "wattherd".
groups:
  - name: wattherd
    rules:
      - alert: WattherdDown
        expr: up{job="wattherd"} == 0 or absent(up{job="wattherd"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The host does not answer. Nodes run at the fallback duty, and none is switched.
      - alert: WattherdControlStopped
        expr: wattherd_control_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The control loop of {{ $labels.instance }} is not turning. Restart wattherd serve.
      - alert: WattherdOverLimit
        # A window counts by the mean at which it will end, and a limit on every reading by the reading.
        expr: >-
          (wattherd_window_forecast_watts or wattherd_window_mean_watts) > 1.001 * wattherd_limit_watts
          and wattherd_limit_active == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: At {{ $value | humanize }}W, the load is over or heading over {{ $labels.name }}.
      - alert: WattherdMeterSilent
        expr: wattherd_meter_errors_total unless wattherd_meter_watts
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Meter {{ $labels.meter }} gives no reading. See wattherd status.
      - alert: WattherdLoadUnknown
        expr: wattherd_control_up unless wattherd_building_watts
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The building's load is not known, so nothing starts and load is shed.
      - alert: WattherdBoardSilent
        expr: wattherd_board_silent_seconds > 120
        labels: { severity: warning }
        annotations:
          summary: Board {{ $labels.board }} is silent. Run wattherd board check {{ $labels.board }}.
      - alert: WattherdAlarm
        expr: wattherd_alarms > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Something needs a person. See the page of {{ $labels.instance }}, or wattherd status.
      - alert: WattherdNotInControl
        expr: wattherd_paused == 1 or wattherd_dry_run == 1
        for: 4h
        labels: { severity: warning }
        annotations:
          summary: Control is paused or in a dry run, so no limit is enforced.
      - alert: WattherdJobsStuck
        expr: wattherd_tasks{state="waiting"} > 0 and ignoring (state) rate(wattherd_work_seconds_total[15m]) == 0
        for: 12h
        labels: { severity: warning }
        annotations:
          summary: Jobs have waited for half a day, and no work was done. wattherd jobs says why.
