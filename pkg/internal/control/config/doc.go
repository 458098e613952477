// Package config interprets the cluster's configuration: which policy is active and whether it is valid,
// which nodes are in scope, and which API and workload each node gets. It also names the labels that
// several reconcilers share. It does no I/O, so the controller, the hooks and the kubectl plugin all reach the same answer.
package config
