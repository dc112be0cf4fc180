# Writes the tests' certificates, keys and revocation lists to the current directory.
set -e
umask 022

new() { name=$1; subject=$2; shift 2
    openssl req -new -nodes -newkey ec -pkeyopt ec_paramgen_curve:${curve:-P-256} \
        -keyout $name.key -out $name.crt -subj /CN=$subject "$@"; }
serial=0
sign() { name=$1; issuer=$2; shift 2; serial=$((serial + 1))
    openssl x509 -req -in $name.crt -out $name.crt -CA $issuer.crt -CAkey $issuer.key \
        -set_serial $serial "$@"; }
# Writes the list NAME.crl, in which ISSUER revokes the certificate REVOKED, if that is not empty.
revoke() { name=$1; issuer=$2; revoked=$3; shift 3
    ca="openssl ca -config ca.cnf -cert $issuer.crt -keyfile $issuer.key"
    : > index
    [ -z "$revoked" ] || $ca -revoke $revoked.crt
    $ca -gencrl -out $name.crl "$@"; }

echo subjectAltName=DNS:localhost > names
echo basicConstraints=critical,CA:true > authority
printf '[ca]\ndefault_ca=test\n[test]\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=1\n' > ca.cnf

new root root -x509
new stranger root -x509
new selfsigned localhost -x509
new signed 127.0.0.1; sign signed root -extfile names
new expired localhost; sign expired root -extfile names -days -1
new client postgres; sign client root -extfile names
new other-client other; sign other-client root -extfile names

# Without extensions, OpenSSL before 3.2 makes X.509 version 1 certificates.
new bare localhost; sign bare root
new bare-client postgres; sign bare-client root

new intermediate intermediate; sign intermediate root -extfile authority
new chained localhost; sign chained intermediate -extfile names
cat intermediate.crt >> chained.crt
cat intermediate.crt root.crt > bundle.crt

openssl x509 -in root.crt -signkey root.key -days -1 -out root-expired.crt
cat root-expired.crt root.crt > root-renewed.crt

(curve=P-521; new p521 p521 -x509)
new p521-signed localhost; sign p521-signed p521 -extfile names

revoke empty root ''
revoke stale root '' -crl_lastupdate 20200101000000Z -crl_nextupdate 20200102000000Z
revoke stranger stranger ''
revoke signed root signed
revoke intermediate root intermediate
revoke by-intermediate intermediate ''
cat by-intermediate.crl empty.crl > chain-valid.crl
cat by-intermediate.crl intermediate.crl > chain-revoked.crl
mkdir crls
cp signed.crl crls/$(openssl crl -in signed.crl -noout -hash).r0
# A CRL number makes it a version 2 list.
echo 01 > number; echo crlnumber=number >> ca.cnf
revoke signed-v2 root signed

# PgBouncer reads these as another user.
chmod 755 .; chmod 644 signed.key
