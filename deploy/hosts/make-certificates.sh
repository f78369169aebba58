#!/bin/bash
# usage: make-certificates.sh FOLDER
# Writes a cluster's certificate, and a dask.yaml that uses it, unless the folder has them.
set -euo pipefail
settings=$(<"$(dirname "$0")/tls.yaml")
umask 077
mkdir -p -- "${1:?usage: make-certificates.sh FOLDER}"
cd -- "$1"
[[ -e dask.yaml ]] && exit

new=(openssl req -x509 -days 825 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -config /dev/null)
"${new[@]}" -subj /CN=gpuhist-authority -keyout ca.key -out ca.crt \
    -addext basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign
"${new[@]}" -subj /CN=gpuhist-cluster -keyout tls.key -out tls.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth
rm ca.key # nobody can sign a second certificate

folder=${PWD//\\/\\\\}
folder=${folder//\"/\\\"}
printf '%s\n' "${settings//\"\/tls\//"\"$folder/"}" >dask.yaml
