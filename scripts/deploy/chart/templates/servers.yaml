{{- range $name, $server := .Values.servers }}
{{- $labels := dict "app.kubernetes.io/name" $name "app.kubernetes.io/instance" $.Release.Name }}
{{- $settings := dict "WEIGHTPOOL_DIR" "/run/weightpool" "WEIGHTPOOL_KEEPER" "external" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{ toJson $labels }}
spec:
  replicas: {{ dig "replicas" 1 $server | int }}
  selector:
    matchLabels: {{ toJson $labels }}
  template:
    metadata:
      labels: {{ toJson $labels }}
    spec:
      {{- include "weightpool.pod" $ | trim | nindent 6 }}
      securityContext:
        runAsUser: {{ dig "user" 1000 $server | int }}
        runAsGroup: {{ dig "user" 1000 $server | int }}
        supplementalGroups: [{{ int $.Values.group }}]
      initContainers:
        - name: install
          image: {{ include "weightpool.image" $ }}
          args: [install, /weightpool]
          env:
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
          volumeMounts:
            - {name: tools, mountPath: /weightpool}
      containers:
        - name: server
          image: {{ quote $server.image }}
          command: {{ concat (list "/weightpool/weightpool" "run" "--") $server.command | toJson }}
          env:
            {{- range $variable, $value := mergeOverwrite $settings ($server.env | default dict) }}
            - {name: {{ toJson $variable }}, value: {{ toJson $value }}}
            {{- end }}
          {{- with $server.port }}
          ports:
            - containerPort: {{ int . }}
          {{- end }}
          {{- with $server.readinessPath }}
          readinessProbe:
            httpGet: {path: {{ quote . }}, port: {{ int $server.port }}}
          {{- end }}
          resources: {{ dig "resources" (dict "limits" (dict "nvidia.com/gpu" 1)) $server | toJson }}
          volumeMounts:
            - {name: pool, mountPath: /run/weightpool}
            - {name: tools, mountPath: /weightpool, readOnly: true}
            {{- if $server.models }}
            - {name: models, mountPath: /models, readOnly: true}
            {{- end }}
      volumes:
        - {{ include "weightpool.poolVolume" $ }}
        - {name: tools, emptyDir: {}}
        {{- with $server.models }}
        - {name: models, hostPath: {path: {{ quote . }}, type: Directory}}
        {{- end }}
{{- with $server.port }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $.Release.Name }}-{{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector: {{ toJson $labels }}
  ports:
    - port: {{ int . }}
{{- end }}
{{- end }}
