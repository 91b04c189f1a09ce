# shellcheck shell=sh
# Installs other people's software in the user's cache folder. Needs scripts/setup/packages.sh.

here=$PWD/tests/interop
cache=${XDG_CACHE_HOME:-$HOME/.cache}/plait

# once NAME FILL FILE...
# Sets `folder` to one that FILL has filled. There is a new one whenever one of the files changes.
once() {
    name=$1 fill=$2
    shift 2
    folder=$cache/interop/$name-$(cat "$@" | sha256sum | cut -c1-8)
    [ ! -e "$folder/complete" ] || return 0
    say "installing $name in $folder"
    rm -rf "$folder"
    mkdir -p "$folder"
    "$fill" >&2
    touch "$folder/complete"
}

fill_python() {
    python3 -m venv "$folder"
    "$folder/bin/pip" install --quiet --disable-pip-version-check -r "$here/requirements.txt"
}

provide_python() {
    python3 -c 'import ensurepip' 2>/dev/null || want Python "python3 python3-venv" python3 python
    install_wanted
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        die "Python 3.10 or later is missing. Put its python3 on PATH, and try again"
    once python-clients fill_python "$here/requirements.txt"
    INTEROP_PYTHON=$folder
}

fill_java() {
    mvn --batch-mode --quiet --file "$here/agents/java/2/pom.xml" \
        dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$folder/2"
    javac -proc:none -cp "$folder/2/*" -d "$folder/2" "$here"/agents/java/*.java "$here"/agents/java/2/*.java
    javac -proc:none -cp "$INTEROP_KAFKA" -d "$folder/4" "$here"/agents/java/*.java "$here"/agents/java/4/*.java
}

fill_applications() {
    mvn --batch-mode --quiet --file "$here/applications/pom.xml" \
        dependency:copy-dependencies -DincludeScope=runtime -DoutputDirectory="$folder"
    javac -proc:none -cp "$folder/*" -d "$folder" "$here"/applications/*.java
}

fill_go() {
    go build -C "$here/agents/go" -buildvcs=false -o "$folder/agent" .
    go test -C "$here/agents/go" -c -vet=off -o "$folder/franz-go.test" github.com/twmb/franz-go/pkg/kgo
    cp "$(go list -C "$here/agents/go" -f '{{.Dir}}' github.com/twmb/franz-go/pkg/kgo)"/*_test.go "$folder"
}

fill_grafana() {
    go build -C "$here/grafana" -buildvcs=false -o "$folder/check" .
}

# Debian's package would start a server on the usual port. Only its programs are wanted.
fill_prometheus() {
    if have prometheus && have promtool; then
        ln -s "$(command -v prometheus)" "$(command -v promtool)" "$folder"
        return
    fi
    have apt-get || die "Prometheus is missing. Put prometheus and promtool on PATH, and try again"
    as_root apt-get update -qq || say "apt-get update failed; trying with the lists at hand"
    (cd "$folder" && apt-get download -qq prometheus)
    # Later releases of Debian have it in a package of its own.
    if apt-cache show promtool 2>/dev/null | grep -q '^Package: promtool$'; then
        (cd "$folder" && apt-get download -qq promtool)
    fi
    for package in "$folder"/*.deb; do
        dpkg-deb --extract "$package" "$folder/unpacked"
    done
    mv "$folder/unpacked/usr/bin/prometheus" "$folder/unpacked/usr/bin/promtool" "$folder"
    rm -r "$folder/unpacked" "$folder"/*.deb
}

fill_node() {
    cp "$here"/agents/node/package*.json "$folder"
    npm ci --prefix "$folder" --silent --ignore-scripts
}

provide_clients() {
    # The benchmark's script also installs a JDK, Maven and Go.
    INTEROP_KAFKA=$(bench/run -kafka-classpath)
    PATH=$cache/go/bin:$PATH
    have kcat || want kcat kcat kcat kcat
    have setpriv || want setpriv util-linux util-linux util-linux
    have npm || want Node.js "nodejs npm" "nodejs npm" node
    have chromium || have chromium-browser || want Chromium chromium chromium chromium
    provide_python
    once java-clients fill_java bench/pom.xml "$here"/agents/java/*.java "$here"/agents/java/[24]/*
    INTEROP_JAVA=$folder
    once applications fill_applications "$here"/applications/*
    export INTEROP_APPLICATIONS="$folder"
    once go-clients fill_go "$here"/agents/go/*
    INTEROP_GO=$folder
    once grafana fill_grafana "$here"/grafana/*
    export INTEROP_GRAFANA="$folder"
    once prometheus fill_prometheus /dev/null
    export INTEROP_PROMETHEUS="$folder"
    once kafkajs fill_node "$here"/agents/node/package*.json
    INTEROP_NODE=$folder
    export INTEROP_KAFKA INTEROP_PYTHON INTEROP_JAVA INTEROP_GO INTEROP_NODE
}
