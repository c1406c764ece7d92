apiVersion: apps/v1
kind: Deployment
metadata: {name: netkiln-service}
spec:
  selector:
    matchLabels: &labels {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: service}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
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
      terminationGracePeriodSeconds: 40  # 5 s for the address to be withdrawn, and 25 for open calls.
      topologySpreadConstraints:
        - {maxSkew: 1, topologyKey: kubernetes.io/hostname, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: *labels}}
      initContainers:
        - name: migrate  # Under a lock and in one transaction. If it fails, the old pods go on serving.
          image: netkiln-service:0.1.0
          command: [netkiln, migrate]
          envFrom: [secretRef: {name: netkiln-stores}]
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {cpu: "1", memory: 512Mi}
          securityContext: &hardened {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts: [{name: home, mountPath: /var/lib/netkiln}, {name: tmp, mountPath: /tmp}]
      containers:
        - name: service
          image: netkiln-service:0.1.0
          command: [netkiln, serve]
          envFrom: [secretRef: {name: netkiln-stores}, secretRef: {name: netkiln-key}]
          env:
            - {name: NETKILN_HOST, value: 0.0.0.0}
            - {name: NETKILN_LOG_FORMAT, value: json}
            - {name: NETKILN_TLS_CERT, value: /etc/netkiln/tls.crt}
            - {name: NETKILN_TLS_KEY, value: /etc/netkiln/tls.key}
            - {name: NETKILN_DRAIN_S, value: "25"}
            - {name: NETKILN_CONNECTION_AGE_S, value: "120"}  # Clients then look the name up again, and find new pods.
          ports: [{name: grpc, containerPort: 50051}, {name: https, containerPort: 8080}]
          # The kubelet's gRPC probe cannot do TLS. Health needs neither a key nor a client certificate.
          startupProbe:
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: https, scheme: HTTPS}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {cpu: "1", memory: 4Gi}
          securityContext: *hardened
          volumeMounts:
            - {name: home, mountPath: /var/lib/netkiln}
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /etc/netkiln, readOnly: true}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: netkiln-tls}}
---
apiVersion: v1
kind: Service
metadata: {name: netkiln}
spec:
  clusterIP: None  # Headless, so that the SDK sees every pod and balances its calls over them.
  selector: {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: service}
  ports: [{name: grpc, port: 50051}, {name: https, port: 8080}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: netkiln-service}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: netkiln-service}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - {type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 80}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: netkiln-service}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: netkiln, app.kubernetes.io/component: service}
