# Values for Dagster's official Helm chart. Install the chart in the version of dagster in constraints.txt.
global:
  postgresqlSecretName: paddock-postgres
generatePostgresqlPasswordSecret: false

postgresql:
  enabled: false
  postgresqlHost: postgres.example.com # EDIT
  # SQLAlchemy's default is another driver than Dagster's.
  postgresqlScheme: postgresql+psycopg2
  postgresqlUsername: paddock
  postgresqlDatabase: paddock

# rbac.yaml grants less than the chart would.
rbacEnabled: false
serviceAccount: {create: false, name: dagster}

computeLogManager:
  type: S3ComputeLogManager
  config:
    s3ComputeLogManager:
      bucket: my-paddock-bucket # EDIT, and add endpointUrl unless it is Amazon's
      prefix: paddock/logs
      skipEmptyFiles: true

pythonLogs:
  managedPythonLoggers: [paddock]
  pythonLogLevel: INFO

telemetry: {enabled: false}

retention:
  enabled: true
  sensor:
    purgeAfterDays: {skipped: 1, success: 7, failure: 7}

dagsterWebserver:
  envSecrets: [{name: paddock-s3}]

dagsterDaemon:
  envSecrets: [{name: paddock-s3}]
  # Paddock gives a run as long to start, and then plans its work again.
  runMonitoring: {enabled: true, startTimeoutSeconds: 1200, maxResumeRunAttempts: 0}
  runRetries: {enabled: false}

runLauncher:
  type: K8sRunLauncher
  config:
    k8sRunLauncher:
      runK8sConfig:
        jobSpecConfig: {ttlSecondsAfterFinished: 3600}
        podSpecConfig:
          # An interrupted run ends its engines before it goes.
          terminationGracePeriodSeconds: 120
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
        containerConfig:
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}

dagster-user-deployments:
  rbacEnabled: false
  serviceAccount: {create: false, name: paddock-runs}
  imagePullSecrets: [{name: paddock-pull}]
  deployments:
    # Each run gets this one's image, account, environment, volumes and resources.
    - name: paddock-code
      image:
        repository: registry.example.com/paddock/platform # EDIT
        tag: "0.1.0"
        pullPolicy: IfNotPresent
      dagsterApiGrpcArgs: [--module-name, dagster_project.definitions]
      port: 3030
      includeConfigInLaunchedRuns: {enabled: true}
      env:
        - name: PGPASSWORD
          valueFrom:
            secretKeyRef: {name: paddock-postgres, key: postgresql-password}
      envSecrets: [{name: paddock-s3}, {name: paddock-runs}]
      volumes: [{name: settings, configMap: {name: paddock-settings}}]
      volumeMounts: [{name: settings, mountPath: /etc/paddock, readOnly: true}]
      # A run holds the clock that times an engine, so it has a core of its own.
      resources:
        requests: {cpu: "1", memory: 2Gi}
