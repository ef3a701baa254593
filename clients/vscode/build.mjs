// Bundles the extension, the licenses of its dependencies and the server's sources into `dist/`.
import { createHash } from "node:crypto";
import { cpSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { build } from "esbuild";

const PACKAGE_DIRECTORY_PATTERN = /^.*node_modules\/(?:@[^/]+\/)?[^/]+/;
const SERVER_SOURCE_PATHS = ["pyproject.toml", "README.md", "LICENSE", "server", "models"];

const { metafile } = await build({
  entryPoints: ["src/extension.ts"],
  outfile: "dist/extension.js",
  bundle: true,
  minify: true,
  platform: "node",
  target: "node20", // VS Code 1.91, the minimum supported version, embeds Node 20.
  external: ["vscode"],
  metafile: true,
});

const packageDirectories = Object.keys(metafile.inputs).flatMap(
  (inputPath) => inputPath.match(PACKAGE_DIRECTORY_PATTERN) ?? [],
);
const dependencyLicenses = [...new Set(packageDirectories)].flatMap((directory) =>
  readdirSync(directory)
    .filter((fileName) => /^licen[cs]e/i.test(fileName))
    .map((fileName) => `${directory}\n\n${readFileSync(`${directory}/${fileName}`, "utf8")}`),
);
const projectLicense = readFileSync("../../LICENSE", "utf8");
writeFileSync("dist/LICENSES.txt", [projectLicense, ...dependencyLicenses].join("\n\n"));

// The installer compares this checksum with the installed one to detect an outdated server.
const sourceChecksum = createHash("sha256");
rmSync("dist/server", { recursive: true, force: true });
for (const sourcePath of SERVER_SOURCE_PATHS) {
  cpSync(`../../${sourcePath}`, `dist/server/${sourcePath}`, {
    recursive: true,
    filter: (path) => {
      if (/\.(py|toml)$/.test(path)) sourceChecksum.update(readFileSync(path));
      return !path.endsWith("__pycache__");
    },
  });
}
writeFileSync("dist/server/STAMP", sourceChecksum.digest("hex"));
