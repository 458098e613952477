package kube

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/rbln"
)

// RecordName names the ConfigMap that holds the cluster's choice of API. It has no owner
// and Helm does not render it, so that it outlasts the policy and the release.
const RecordName = "rbln-api-choice"

// ErrBadRecord means that the record was edited into something that names no API.
var ErrBadRecord = errors.New("ConfigMap " + RecordName + " names no API: set its key api to dra or device-plugin")

// ReadRecord returns the cluster's recorded choice, or the zero Choice if there is none.
func ReadRecord(ctx context.Context, c client.Reader, namespace string) (config.Choice, error) {
	record := &corev1.ConfigMap{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: RecordName}, record); err != nil {
		return config.Choice{}, client.IgnoreNotFound(err)
	}
	api := config.ParseAPI(record.Data["api"])
	if api == "" {
		return config.Choice{}, ErrBadRecord
	}
	// The reason's key is the API that it explains, so that an edit of api leaves no false reason.
	return config.Choice{API: api, Reason: cmp.Or(record.Data[reasonKey(api)], "set in ConfigMap "+RecordName)}, nil
}

func reasonKey(api v1alpha1.API) string { return "reason." + string(api) }

// MakeRecord makes the cluster's choice and records it. It never replaces a record.
func MakeRecord(ctx context.Context, c client.Client, namespace string, rules config.Rules) (config.Choice, error) {
	// A cache's List waits until it has synced, so no node is missed.
	var nodes corev1.NodeList
	var rblnNodes v1alpha1.RBLNNodeList
	nodesErr := c.List(ctx, &nodes, client.UnsafeDisableDeepCopy)
	rblnNodesErr := c.List(ctx, &rblnNodes, client.UnsafeDisableDeepCopy)
	if err := errors.Join(nodesErr, rblnNodesErr); err != nil {
		return config.Choice{}, fmt.Errorf("list nodes: %w", err)
	}
	choice := rules.FirstChoice(nodes.Items, rblnNodes.Items)
	record := &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: RecordName, Labels: map[string]string{rbln.NameLabel: rbln.Name}},
		Data:       map[string]string{"api": string(choice.API), reasonKey(choice.API): choice.Reason},
	}
	if err := c.Create(ctx, record); err != nil {
		return config.Choice{}, fmt.Errorf("record the choice of API in ConfigMap %s: %w", RecordName, err)
	}
	log.FromContext(ctx).Info("Recorded the cluster's API", "api", choice.API, "reason", choice.Reason)
	return choice, nil
}
