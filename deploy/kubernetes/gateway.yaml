apiVersion: v1
kind: Service
metadata: {name: tool-gateway, namespace: dsh-eval}
spec:
  selector: {app: tool-gateway}
  ports: [{port: 3181}]
---
# Any replica can serve any session, so the replica count is arbitrary.
apiVersion: apps/v1
kind: Deployment
metadata: {name: tool-gateway, namespace: dsh-eval}
spec:
  replicas: 2
  selector:
    matchLabels: {app: tool-gateway}
  template:
    metadata:
      labels: {app: tool-gateway}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: tool-gateway
          image: dsh-eval
          args:
            - tool-gateway
            - --listen=0.0.0.0:3181
            - --allow-plaintext
            - --allow-host=tool-gateway,tool-gateway.dsh-eval,tool-gateway.dsh-eval.svc.cluster.local
          ports: [{containerPort: 3181}]
          startupProbe: {grpc: {port: 3181}, periodSeconds: 1, failureThreshold: 300}
          readinessProbe: {grpc: {port: 3181}, timeoutSeconds: 5}
          livenessProbe: {grpc: {port: 3181}, timeoutSeconds: 5}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          env:
            - {name: DSH_EVAL_URL, value: "http://eval-service:3180"}
            - {name: DSH_EVAL_AGENT_TOKEN_FILE, value: /tokens/agent}
            - {name: DSH_EVAL_LOG_FORMAT, value: json}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: token, mountPath: /tokens, readOnly: true}
      volumes:
        - name: token
          secret: {secretName: tokens, items: [{key: agent, path: agent}]}
