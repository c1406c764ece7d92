apiVersion: apps/v1
kind: Deployment
metadata: {name: netkiln-worker}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: worker}
  template:
    metadata:
      labels: *labels
    spec:
      enableServiceLinks: false  # Or a Service called netkiln would set NETKILN_PORT.
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      terminationGracePeriodSeconds: 30  # A job has 15 s to save its checkpoint.
      containers:
        - name: worker
          image: netkiln-worker:0.1.0
          command: [netkiln, worker]
          envFrom: [secretRef: {name: netkiln-stores}]
          env:
            - {name: NETKILN_LOG_FORMAT, value: json}
          startupProbe:
            exec: &alive {command: [sh, -c, 'find "$NETKILN_HOME/worker-alive" -mmin -2 | grep -q .']}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe: {exec: *alive, periodSeconds: 20, timeoutSeconds: 5}
          livenessProbe: {exec: *alive, periodSeconds: 30, timeoutSeconds: 5}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 8Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: home, mountPath: /var/lib/netkiln}, {name: tmp, mountPath: /tmp}]
      volumes: [{name: home, emptyDir: {}}, {name: tmp, emptyDir: {}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: netkiln-worker}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: worker}
