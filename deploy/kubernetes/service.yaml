apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: state, namespace: dsh-eval}
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata: {name: eval-service, namespace: dsh-eval}
spec:
  selector: {app: eval-service}
  ports: [{port: 3180}]
---
# One process owns the store.
apiVersion: apps/v1
kind: Deployment
metadata: {name: eval-service, namespace: dsh-eval}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app: eval-service}
  template:
    metadata:
      labels: {app: eval-service}
    spec:
      serviceAccountName: eval-service
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: eval-service
          image: dsh-eval
          args:
            - eval-service
            - --listen=0.0.0.0:3180
            - --allow-plaintext
            - --allow-host=eval-service,eval-service.dsh-eval,eval-service.dsh-eval.svc.cluster.local
            - --executor=kubernetes
            - --namespace=dsh-eval-cells
          ports: [{containerPort: 3180}]
          startupProbe: {grpc: {port: 3180}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {grpc: {port: 3180}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 3180}, timeoutSeconds: 5}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: DSH_EVAL_AGENT_TOKEN_FILE, value: /tokens/agent}
            - {name: DSH_EVAL_OPERATOR_TOKEN_FILE, value: /tokens/operator}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: keys, optional: true}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: state, mountPath: /state}
            - {name: tokens, mountPath: /tokens, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: state, persistentVolumeClaim: {claimName: state}}
        - {name: tokens, secret: {secretName: tokens}}
        - {name: tmp, emptyDir: {}}
