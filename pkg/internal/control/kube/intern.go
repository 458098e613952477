package kube

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"k8s.io/utils/lru"
)

// internLimit is well above the number of label keys and values that nodes have in common.
// Beyond the limit, the least recently used strings are no longer shared, which only costs memory.
const internLimit = 4096

// Package unique does not fit here: an API object cannot hold a handle, so every garbage collection would forget the value.
var internedStrings, internedMaps, internedLists = lru.New(internLimit), lru.New(internLimit), lru.New(internLimit)

func intern[T any](recent *lru.Cache, key string, value T) T {
	if known, found := recent.Get(key); found {
		return known.(T)
	}
	recent.Add(key, value)
	return value
}

// Intern returns an equal string that shares its memory with other cached objects.
func Intern[T ~string](text T) T { return T(intern(internedStrings, string(text), string(text))) }

// InternMap returns an equal map that other cached objects share, so the caller must not change it.
func InternMap(all map[string]string) map[string]string {
	if len(all) == 0 {
		return nil
	}
	var key []byte
	for _, name := range slices.Sorted(maps.Keys(all)) {
		key = strconv.AppendQuote(append(key, name...), all[name])
	}
	return intern(internedMaps, string(key), all)
}

// InternList returns an equal list of API values that other cached objects share, so the caller must not change it.
func InternList[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	digest := sha256.New()
	fmt.Fprintf(digest, "%T", list)
	if err := json.NewEncoder(digest).Encode(list); err != nil {
		return list
	}
	return intern(internedLists, string(digest.Sum(nil)), slices.Clone(list)) // The clone lacks the decoder's spare capacity.
}

// InternEntries interns a map's keys and values in place, and returns the map. It suits a Node's labels:
// no two nodes have the same set, but most of Node Feature Discovery's hundred labels are on every node.
func InternEntries(all map[string]string) map[string]string {
	for key, value := range all {
		all[Intern(key)] = Intern(value) // Go replaces a string key as well as its value.
	}
	return all
}
