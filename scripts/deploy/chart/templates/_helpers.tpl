{{- define "weightpool.image" -}}
{{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
{{- end }}

{{/* What the keeper's pods and the servers' have in common. */}}
{{- define "weightpool.pod" -}}
{{- with .Values.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
automountServiceAccountToken: false
# A Service called weightpool-... would add variables that look like mistyped settings.
enableServiceLinks: false
{{- end }}

{{- define "weightpool.poolVolume" -}}
{name: pool, hostPath: {path: {{ quote .Values.directory }}, type: DirectoryOrCreate}}
{{- end }}
