package logging

import (
	"regexp"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOperator(t *testing.T) {
	for settings, want := range map[Operator]string{
		{}:                        `^{"time":"[-0-9]+T[:.0-9]+(Z|[-+:0-9]+)","level":"INFO","msg":"change","object":"npu/agent"}\n.*failure.*\n$`,
		{Level: "0"}:              `^.*change`,
		{Level: "2"}:              `^.*"DEBUG","msg":"two"`,
		{Level: " Debug"}:         `^.*three`,
		{Level: "error"}:          `^.*failure`,
		{Level: "panic"}:          `^$`,
		{Format: "console"}:       `^time=\S+ level=INFO msg=change`,
		{TimeEncoding: "epoch"}:   `^{"time":\d{10}[.,]`,
		{TimeEncoding: "millis"}:  `^{"time":\d{13},`,
		{TimeEncoding: "nanos"}:   `^{"time":\d{19},`,
		{TimeEncoding: "iso8601"}: `T\d\d:\d\d:\d\d\.\d{3}[-+Z]`,
		{TimeEncoding: "rfc3339"}: `T\d\d:\d\d:\d\d[-+Z]`,
		{Devel: true}:             `operator_test.go.*"uid":"whole"`,
		{Level: "loud"}:           `^operator.logging.level .* not "loud"`,
		{Level: "-1"}:             `^operator.logging.level`,
		{Format: "xml"}:           `^operator.logging.encoder`,
		{Level: "info", TimeEncoding: "sundials"}: `^operator.logging.timeEncoding`,
	} {
		var out strings.Builder
		if handler, err := settings.handler(&out); err != nil {
			out.WriteString(err.Error())
		} else {
			logger := logr.FromSlogHandler(handler)
			logger.V(3).Info("three")
			logger.V(2).Info("two")
			logger.Info("change", "object", &metav1.ObjectMeta{Namespace: "npu", Name: "agent", UID: "whole"})
			logger.Error(nil, "failure")
		}
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("%+v: want %s in\n%s", settings, want, &out)
		}
	}
}
