telemetry:
  enabled: false

concurrency:
  pools:
    default_limit: 1
    # A step that waits for a slot inside its run spins a core. A run waits in the queue.
    granularity: run

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 2

# Progress goes to the event log. Capturing stdout too would cost each run two more processes.
python_logs:
  managed_python_loggers: [paddock]
  python_log_level: INFO

compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

retention:
  sensor:
    purge_after_days:
      skipped: 1
      success: 7
      failure: 7

nux:
  enabled: false
