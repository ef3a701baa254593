;;; penline.el --- Ghost text, rewrites and drafts from Penline  -*- lexical-binding: t -*-

;; Package-Requires: ((emacs "30.1"))

;;; Commentary:

;; Add this directory to `load-path', then evaluate:
;;
;;   (require 'penline)
;;   (add-hook 'text-mode-hook #'penline-start)
;;
;; TAB accepts a suggestion.  M-x eglot-code-actions lists the rewrites and drafts.

;;; Code:

(require 'completion-preview)
(require 'eglot)

(defgroup penline nil "A local writing assistant." :group 'text)

(defcustom penline-program "penline"
  "Name or path of the `penline' executable."
  :type 'string
  :risky t)

(defcustom penline-settings nil
  "Server settings as a plist, such as (:eagerness \"eager\")."
  :type 'plist
  :risky t)

(defun penline--get-contact (&rest _)
  "Return the Eglot contact that runs `penline-program' with `penline-settings'."
  `(,penline-program "serve" :initializationOptions ,(or penline-settings eglot-{})))

;; Append the entry, so that a server already registered for a mode takes precedence.
(add-to-list 'eglot-server-programs
             '(((markdown-mode :language-id "markdown")
                (rst-mode :language-id "restructuredtext")
                (org-mode :language-id "org")
                (text-mode :language-id "plaintext"))
               . penline--get-contact)
             'append)

;;;###autoload
(defun penline-start ()
  "Connect the current buffer to Penline and preview suggestions after point."
  (interactive)
  (setq-local completion-preview-minimum-symbol-length nil)
  (completion-preview-mode)
  (eglot-ensure))

(provide 'penline)
;;; penline.el ends here
