{{- $labels := dict "app.kubernetes.io/name" "weightpool-keeper" "app.kubernetes.io/instance" .Release.Name -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-keeper
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  # A new keeper starts empty, so choose the moment yourself.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels: {{ toJson $labels }}
      {{- if .Values.metrics.enabled }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "{{ int .Values.metrics.port }}"
      {{- end }}
    spec:
      {{- include "weightpool.pod" . | trim | nindent 6 }}
      priorityClassName: {{ quote .Values.keeper.priorityClassName }}
      containers:
        # It asks for no GPU, which would take one from the servers. Its image sets
        # NVIDIA_VISIBLE_DEVICES=all instead.
        - name: keeper
          image: {{ include "weightpool.image" . }}
          args: {{ concat (list "keep" "--group" (int .Values.group | toString)) .Values.keeper.args | toJson }}
          securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false}
          resources: {{ toJson .Values.keeper.resources }}
          # Not --check, which fails when any one server has trouble.
          readinessProbe:
            exec:
              command: [sh, -c, "weightpool status --prometheus | grep -x 'weightpool_keeper_up 1'"]
            timeoutSeconds: 5
          volumeMounts:
            - {name: pool, mountPath: /run/weightpool}
        {{- if .Values.metrics.enabled }}
        - name: metrics
          image: {{ include "weightpool.image" . }}
          args: [metrics, --listen, {{ printf "%s:%d" .Values.metrics.address (int .Values.metrics.port) | quote }}]
          env:
            # NVML alone, for each GPU's index and free memory.
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
          ports:
            - {name: metrics, containerPort: {{ int .Values.metrics.port }}}
          securityContext:
            runAsUser: 65534
            runAsGroup: {{ int .Values.group }}
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          volumeMounts:
            - {name: pool, mountPath: /run/weightpool}
        {{- end }}
      volumes:
        - {{ include "weightpool.poolVolume" . }}
