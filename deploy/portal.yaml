apiVersion: apps/v1
kind: Deployment
metadata: {name: paddock-portal, namespace: paddock}
spec:
  # Rate limits are counted in the process, so each replica would add to them.
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: paddock-portal}
  template:
    metadata:
      labels: {app.kubernetes.io/name: paddock-portal}
    spec:
      serviceAccountName: paddock-portal
      enableServiceLinks: false
      imagePullSecrets: [{name: paddock-pull}]
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: portal
          image: paddock
          args: [paddock, portal, --host, 0.0.0.0, --port, "8000"]
          ports: [{name: http, containerPort: 8000}]
          env:
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: paddock-postgres, key: postgresql-password}
            # A promoted campaign's source comes from its image.
            - {name: DOCKER_CONFIG, value: /etc/registry}
            # Whose X-Forwarded-For and X-Forwarded-Proto are believed.
            - {name: FORWARDED_ALLOW_IPS, value: 127.0.0.1} # EDIT: the ingress's addresses, as a range
          envFrom: [{secretRef: {name: paddock-s3}}]
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: settings, mountPath: /etc/paddock, readOnly: true}
            - {name: registry, mountPath: /etc/registry, readOnly: true}
            - {name: home, mountPath: /home/paddock}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: settings, configMap: {name: paddock-settings}}
        - {name: registry, secret: {secretName: paddock-pull, items: [{key: .dockerconfigjson, path: config.json}]}}
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {name: paddock-portal, namespace: paddock}
spec:
  selector: {app.kubernetes.io/name: paddock-portal}
  ports: [{name: http, port: 80, targetPort: http}]
