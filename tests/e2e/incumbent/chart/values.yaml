nfd: {enabled: false}
devicePlugin: {enabled: true}
draKubeletPlugin: {enabled: false}
